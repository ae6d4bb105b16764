import { CombinedGraphQLErrors } from "@apollo/client";

export function errorCode(error: unknown): unknown {
  return CombinedGraphQLErrors.is(error) ? error.errors[0]?.extensions?.code : undefined;
}

export function errorMessage(error: unknown): string {
  // That is how `fetch` reports a network failure.
  if (error instanceof TypeError) return "The server can’t be reached. Check your connection and try again.";
  return error instanceof Error ? error.message : String(error);
}
