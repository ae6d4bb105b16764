import { backoff, resumable } from "gql-server-client";
import { print } from "graphql";
import { createClient } from "graphql-sse";
import { credential, type GetToken } from "./connection";
import { RepliesDocument, type RepliesSubscription } from "./generated/operations";

export function repliesOverSse(url: string, getToken: GetToken, sessionId: string) {
  const client = resumable(
    createClient({ url, headers: () => credential(getToken), retryAttempts: Infinity, retry: backoff }),
  );
  return client.iterate<RepliesSubscription>({ query: print(RepliesDocument), variables: { sessionId } });
}
