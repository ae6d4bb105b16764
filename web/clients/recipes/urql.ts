import { cacheExchange, Client, fetchExchange, subscriptionExchange } from "@urql/core";
import type { ChatClient } from "gql-server-client";
import { createFetch, type GetToken } from "./connection";

export function createUrql(chatClient: ChatClient, url: string, getToken: GetToken) {
  const subscriptions = subscriptionExchange({
    forwardSubscription: ({ query = "", ...request }) => ({
      subscribe: (sink) => ({ unsubscribe: chatClient.socket.subscribe({ ...request, query }, sink) }),
    }),
  });
  return new Client({ url, fetch: createFetch(getToken), exchanges: [cacheExchange, subscriptions, fetchExchange] });
}
