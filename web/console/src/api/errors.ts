import { CombinedGraphQLErrors, ServerError, ServerParseError } from "@apollo/client";

export function errorCode(error: unknown): unknown {
  return CombinedGraphQLErrors.is(error) ? error.errors[0]?.extensions?.code : undefined;
}

/** Whether a creation failed because something has the id that it asked for. */
export const isIdTaken = (error: unknown) =>
  CombinedGraphQLErrors.is(error) && errorCode(error) === "CONFLICT" && error.errors[0]?.extensions?.field === "id";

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

/** A message of the server's, with its timestamps as the reader's clock shows them. */
export const inLocalTime = (message: string) =>
  message.replace(/\b\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:Z|\+00:00)/g, (moment) =>
    new Date(moment).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" }),
  );

/** The API words a refusal for any client. This words it for the user whom it concerns. */
export const toTheUser = (message: string) =>
  inLocalTime(message)
    .replace(/^This user's budget/, "Your budget")
    .replace(/name them as assignSession's `replacing`/, "choose Assign");

export function errorMessage(error: unknown): string {
  // That is how `fetch` reports a network failure.
  if (error instanceof TypeError) return "The server can’t be reached. Check your connection and try again.";
  if (ServerError.is(error) || ServerParseError.is(error)) return refusalMessage(error.statusCode, error.bodyText);
  return error instanceof Error ? toTheUser(error.message) : String(error);
}
