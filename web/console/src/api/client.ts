import { ApolloClient, ApolloLink, HttpLink, InMemoryCache } from "@apollo/client";
import { RetryLink } from "@apollo/client/link/retry";
import { GraphQLWsLink } from "@apollo/client/link/subscriptions";
import { OperationTypeNode } from "graphql";

import { chatClient } from "./chatClient";
import { authorization } from "./credential";
import { errorCode } from "./errors";
import introspection from "./generated";
import { pagedNodes } from "./paging";

const waitOutOutage = new RetryLink({
  delay: { max: 5000 },
  attempts: {
    max: Infinity,
    retryIf: (error, { operationType }) =>
      operationType === OperationTypeNode.QUERY && errorCode(error) === "UNAVAILABLE",
  },
});

// The socket sends unanswered operations again after a reconnect. That is right for reads, and wrong for writes.
const link = ApolloLink.split(
  ({ operationType }) => operationType === OperationTypeNode.MUTATION,
  new HttpLink({ uri: "graphql", headers: authorization }),
  waitOutOutage.concat(new GraphQLWsLink(chatClient.socket)),
);

const cache = new InMemoryCache({
  possibleTypes: introspection.possibleTypes,
  typePolicies: {
    Query: {
      fields: {
        agents: pagedNodes(),
        teams: pagedNodes(),
        knowledgeBases: pagedNodes(),
      },
    },
    KnowledgeBase: { fields: { documents: pagedNodes() } },
  },
});

export const client = new ApolloClient({ link, cache });
