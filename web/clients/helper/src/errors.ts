import type { Result } from "./transport.js";

/** A failed request. `code` is the server's error code, or `NETWORK` if no answer came. */
export class ChatError extends Error {
  override readonly name = "ChatError";

  constructor(
    message: string,
    readonly code: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

export function errorOf(errors: Result["errors"]): ChatError {
  const [first] = errors ?? [];
  const code = first?.extensions?.code;
  return new ChatError(first?.message ?? "The server sent no data.", typeof code === "string" ? code : "INTERNAL");
}

export function asChatError(error: unknown): ChatError {
  if (error instanceof ChatError) return error;
  return new ChatError(error instanceof Error ? error.message : String(error), "INTERNAL", { cause: error });
}

/** Whether trying again may help. A write that failed like this may also have taken effect. */
export const isPassing = ({ code }: ChatError) => code === "NETWORK" || code === "UNAVAILABLE";
