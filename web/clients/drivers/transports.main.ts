import { ApolloClient, CombinedGraphQLErrors, gql, HttpLink, InMemoryCache, ServerError } from "@apollo/client";
import { createClient as createSseClient, NetworkError } from "graphql-sse";
import { MessageType } from "graphql-ws";
import { firstValueFrom } from "rxjs";
import { SubscriptionClient } from "subscriptions-transport-ws";
import { createFetch, createSocket, credential } from "../recipes/connection";
import { liveSession } from "../recipes/live-session";
import { repliesOverMultipart } from "../recipes/multipart";
import { repliesOverSse } from "../recipes/sse";
import { getToken, report, reportAll, reportError, serve } from "./remote";

const realFetch = fetch;
globalThis.fetch = async (url, init) => {
  const response = await realFetch(url, init);
  // The server sends a stream's headers once the subscription has begun.
  if (typeof init?.body === "string" && init.body.includes("subscription ")) report("stream", response.status);
  return response;
};

const legacyClient = (url: string) =>
  new SubscriptionClient(url, { connectionParams: () => credential(getToken) }, WebSocket);

/** The first result of a subscription through each stock client, with a refusal put as `{ errors }`. */
const firstResult = {
  async sse(url: string, query: string) {
    const client = createSseClient({ url, headers: () => credential(getToken), retryAttempts: 0 });
    try {
      for await (const result of client.iterate({ query })) return result;
    } catch (error) {
      if (error instanceof NetworkError) return (error.response as Response).json() as unknown;
      throw error;
    }
  },
  async multipart(uri: string, query: string) {
    const client = new ApolloClient({
      link: new HttpLink({ uri, fetch: createFetch(getToken) }),
      cache: new InMemoryCache(),
    });
    const { data, error } = await firstValueFrom(client.subscribe({ query: gql(query) }));
    if (ServerError.is(error)) return JSON.parse(error.bodyText) as unknown;
    if (CombinedGraphQLErrors.is(error)) return { errors: error.errors };
    if (error) throw error;
    return { data };
  },
};

serve({
  firstResult: (transport: keyof typeof firstResult, url: string, query: string) => firstResult[transport](url, query),
  sse: (url: string, id: string) => void reportAll("result", repliesOverSse(url, getToken, id)),
  multipart(url: string, id: string, after: string) {
    repliesOverMultipart(url, getToken, id, after).subscribe({
      next: (data) => report("result", { data }),
      error: reportError,
    });
  },
  liveSession: (url: string, id: string) => void reportAll("result", liveSession(url, getToken, id)),
  legacy(url: string, query: string) {
    legacyClient(url)
      .request({ query })
      .subscribe({ next: (result) => report("result", result), error: (error) => report("refused", error) });
  },
  /** Subscribes through the helper, and answers once the server has begun the subscription. */
  resumable(url: string, query: string, variables: Record<string, unknown>) {
    const socket = createSocket(url, getToken);
    void reportAll("result", socket.iterate({ query, variables }));
    return new Promise<void>((resolve) => {
      let connection: WebSocket;
      socket.on("connected", (opened) => (connection = opened as WebSocket));
      socket.on("message", ({ type }) => {
        if (type === MessageType.Complete) setImmediate(() => connection.send('{"type":"ping"}'));
        if (type === MessageType.Pong) resolve();
      });
    });
  },
});
