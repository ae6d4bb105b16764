import { print } from "graphql";
import { createClient } from "graphql-ws";
import { credential, type GetToken } from "./connection";
import { LiveSessionDocument, type LiveSessionSubscription } from "./generated/operations";

export function liveSession(url: string, getToken: GetToken, id: string) {
  const client = createClient({
    url: url.replace(/^http/, "ws"),
    connectionParams: () => credential(getToken),
    retryAttempts: Infinity,
    shouldRetry: () => true,
    retryWait: () => new Promise((resolve) => setTimeout(resolve, 1000)),
  });
  return client.iterate<LiveSessionSubscription>({ query: print(LiveSessionDocument), variables: { id } });
}
