import { CombinedGraphQLErrors, ServerError, ServerParseError } from "@apollo/client";

export function errorCode(error: unknown): unknown {
  return CombinedGraphQLErrors.is(error) ? error.errors[0]?.extensions?.code : undefined;
}

/** Whether a write that failed like this may have been carried out all the same. */
export function isOutcomeUnknown(error: unknown) {
  if (ServerError.is(error) || ServerParseError.is(error)) return error.statusCode < 400 || error.statusCode >= 500;
  return error instanceof TypeError || errorCode(error) === "UNAVAILABLE";
}

/** Why a request was refused whole. A proxy answers in HTML, which is not for reading. */
export function refusalMessage(status: number, body: string): string {
  try {
    return (JSON.parse(body) as { errors: [{ message: string }] }).errors[0].message;
  } catch {
    return status === 413 ? "This is larger than the server takes." : `The server answered with status ${status}.`;
  }
}

export function errorMessage(error: unknown): string {
  // That is how `fetch` reports a network failure.
  if (error instanceof TypeError) return "The server can’t be reached. Check your connection and try again.";
  if (ServerError.is(error) || ServerParseError.is(error)) return refusalMessage(error.statusCode, error.bodyText);
  return error instanceof Error ? error.message : String(error);
}
