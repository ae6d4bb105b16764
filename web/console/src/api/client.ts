import { ApolloClient, ApolloLink, HttpLink, InMemoryCache } from "@apollo/client";
import { RetryLink } from "@apollo/client/link/retry";
import { GraphQLWsLink } from "@apollo/client/link/subscriptions";
import { OperationTypeNode } from "graphql";
import { finalize, Subject } from "rxjs";

import { chatClient } from "./chatClient";
import { authorization } from "./credential";
import { errorCode } from "./errors";
import introspection from "./generated";

const waitOutOutage = new RetryLink({
  delay: { max: 5000 },
  attempts: {
    max: Infinity,
    retryIf: (error, { operationType }) =>
      operationType === OperationTypeNode.QUERY && errorCode(error) === "UNAVAILABLE",
  },
});

/** Fires when a mutation of this tab has ended. One that failed may have arrived too. */
export const writes = new Subject<void>();
const announceWrite = new ApolloLink((operation, forward) => forward(operation).pipe(finalize(() => writes.next())));

// The socket sends unanswered operations again after a reconnect. That is right for reads, and wrong for writes.
const link = ApolloLink.split(
  ({ operationType }) => operationType === OperationTypeNode.MUTATION,
  announceWrite.concat(new HttpLink({ uri: "graphql", headers: authorization })),
  waitOutOutage.concat(new GraphQLWsLink(chatClient.socket)),
);

const cache = new InMemoryCache({ possibleTypes: introspection.possibleTypes });

export const client = new ApolloClient({ link, cache });
