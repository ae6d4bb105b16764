import { ApolloClient, ApolloLink, HttpLink, InMemoryCache } from "@apollo/client";
import { GraphQLWsLink } from "@apollo/client/link/subscriptions";
import type { ChatClient } from "gql-server-client";
import { OperationTypeNode } from "graphql";
import { createFetch, type GetToken } from "./connection";
import schema from "./generated/possible-types";

export function createApollo(chatClient: ChatClient, url: string, getToken: GetToken) {
  return new ApolloClient({
    link: ApolloLink.split(
      ({ operationType }) => operationType === OperationTypeNode.SUBSCRIPTION,
      new GraphQLWsLink(chatClient.socket),
      new HttpLink({ uri: url, fetch: createFetch(getToken) }),
    ),
    cache: new InMemoryCache({ possibleTypes: schema.possibleTypes }),
  });
}
