import { baseOf, createApi } from "../api.js";
import { ChatError } from "../errors.js";
import { Visitor, type VisitorQuery } from "../generated.js";
import { type Kept, kept } from "./kept.js";

export interface VisitOptions {
  /** The server's address. */
  url: string;
  /** The handle of the agent that answers. By default the tenant's default agent, or the first that guests may use. */
  agent?: string | undefined;
  /** Returns the signed-in user's token, or nothing if nobody is signed in. It is called for each request. */
  token?: (() => string | null | undefined | Promise<string | null | undefined>) | undefined;
  /** Keeps a guest after the tab is closed. Whoever uses the browser next is then that guest too. */
  remembersGuest?: boolean | undefined;
}

export type VisitedAgent = NonNullable<VisitorQuery["agent"]>;

export interface Identity {
  /** Equal for the same person, whatever their token. */
  who: string;
  agent: VisitedAgent | undefined;
  /** The id of their conversation. */
  sessionId: Kept;
  /** Set for a guest. The first call has the server issue the token. */
  guestToken?: () => Promise<string>;
}

/** Returns a function that finds out whose token it is given, or who a visitor without one is. */
export function createIdentify({ url, agent: handle }: VisitOptions): (token: string | undefined) => Promise<Identity> {
  const guestsUrl = new URL("guests", baseOf(url));

  async function read(token: string | undefined) {
    // Over HTTP, which tells why a request failed, and does not wait for the server to come back.
    const { viewer, agent } = await createApi({ url, token }).mutate(Visitor, { handle, namesAgent: !!handle });
    if (agent === null) throw notSetUp(`There is no agent “${handle}” that this visitor may use.`);
    const who = JSON.stringify([viewer.tenant, viewer.subject]);
    return { who, agent, sessionId: kept("localStorage", guestsUrl, who, handle) };
  }

  return read;
}

const notSetUp = (message: string) => new ChatError(message, "NOT_SET_UP");
