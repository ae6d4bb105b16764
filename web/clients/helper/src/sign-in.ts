import type { Api } from "./api.js";
import { asChatError, type ChatError, isPassing } from "./errors.js";
import { FinishSignIn } from "./generated.js";
import type { Interrupt } from "./session/state.js";

export interface SignInPrompt {
  toolServer: string;
  /** The link at which the user signs in. It is null if the run waits for your backend to store a token. */
  url: string | null;
}

export interface SignInState {
  status: "working" | "done" | "failed";
  toolServer?: string;
  error?: ChatError;
}

/** What to show for an interrupt that asks the user to sign in to a tool server. Null for any other. */
export function signInOf({ kind, request }: Pick<Interrupt, "kind" | "request">): SignInPrompt | null {
  if (kind !== "AUTHORIZATION") return null;
  const { toolServer, url } = Object(request) as Record<string, unknown>;
  // An imported session can hold any text here, such as a `javascript:` address.
  return { toolServer: String(toolServer), url: typeof url === "string" && /^https?:\/\//.test(url) ? url : null };
}

/** The server takes each address once, so callers share one request, as when React runs an effect twice. */
export function createFinishSignIn(api: Api) {
  const requests = new Map<string, Promise<string>>();

  async function send(callbackUrl: string) {
    try {
      return (await api.mutate(FinishSignIn, { callbackUrl })).finishSignIn.credential.toolServer ?? "";
    } catch (error) {
      if (isPassing(asChatError(error))) requests.delete(callbackUrl);
      throw error;
    }
  }

  return (callbackUrl = location.href) => {
    const request = requests.get(callbackUrl) ?? send(callbackUrl);
    requests.set(callbackUrl, request);
    return request;
  };
}
