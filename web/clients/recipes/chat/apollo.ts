import { ApolloClient, ApolloLink, CombinedGraphQLErrors, HttpLink, InMemoryCache } from "@apollo/client";
import { RetryLink } from "@apollo/client/link/retry";
import { GraphQLWsLink } from "@apollo/client/link/subscriptions";
import { OperationTypeNode } from "graphql";
import { createFetch, createSocket, type GetToken } from "../connection";
import { ChatDocument, ChatEventsDocument, ResolveDocument, SendDocument } from "../generated/operations";
import schema from "../generated/possible-types";
import { type ChatObserver, type ChatSource, follow } from "./follow";
import { type ChatCache, updatesOf, viewOf } from "./updates";

export function createClient(url: string, getToken: GetToken) {
  const retry = new RetryLink({
    delay: { max: 5000 },
    // `Send` is safe to repeat because it carries its own id.
    attempts: (_, { operationType, operationName }) =>
      operationType === OperationTypeNode.QUERY || operationName === "Send",
  });
  const replace = { merge: false };
  return new ApolloClient({
    link: ApolloLink.split(
      ({ operationType }) => operationType === OperationTypeNode.SUBSCRIPTION,
      new GraphQLWsLink(createSocket(url, getToken)),
      retry.concat(new HttpLink({ uri: url, fetch: createFetch(getToken) })),
    ),
    cache: new InMemoryCache({
      possibleTypes: schema.possibleTypes,
      typePolicies: {
        Subscription: { fields: { sessionEvents: replace } },
        Session: { fields: { messages: replace, queuedMessages: replace, pendingInterrupts: replace } },
        Message: { fields: { parts: replace } },
      },
    }),
  });
}

export async function openChat(client: ApolloClient, id: string, observer: ChatObserver) {
  const { cache } = client;
  const access: ChatCache = {
    read: (fragment, entity) => cache.readFragment({ fragment, id: cache.identify(entity) }),
    write: (fragment, data) => cache.writeFragment({ fragment, id: cache.identify(data), data }),
  };
  const { applyEvent, applyPage, applySent, setQueued } = updatesOf(access, id);
  const source: ChatSource = {
    held: () => client.readQuery({ query: ChatDocument, variables: { id } })?.session,
    async read(query, variables) {
      const { data } = await client.query({ query, variables, fetchPolicy: "network-only" });
      if (data?.session) applyPage(data.session.messages, variables);
      return data;
    },
    subscribe(after, next, fail) {
      const events = client
        .subscribe({ query: ChatEventsDocument, variables: { id, after } })
        .subscribe(({ data, error }) => {
          if (error) return fail(error, CombinedGraphQLErrors.is(error) && error.errors[0]?.extensions?.code);
          if (!data) return;
          applyEvent(data.sessionEvents);
          next(data.sessionEvents);
        });
      return () => events.unsubscribe();
    },
  };
  const following = await follow(id, source, observer);
  const watch = client
    .watchQuery({ query: ChatDocument, variables: { id }, fetchPolicy: "cache-only" })
    .subscribe((result) => {
      const view = result.dataState === "complete" && viewOf(result.data.session);
      if (view) observer.next(view);
    });

  return {
    loadOlder: following.loadOlder,
    async send(content: string) {
      const input = { id: crypto.randomUUID(), sessionId: id, content };
      // Not an `optimisticResponse`: its layer copies the whole session, which would hide new messages while it lasts.
      applySent(input.id, content);
      try {
        await client.mutate({ mutation: SendDocument, variables: { input } });
      } catch (error) {
        setQueued(input.id, false);
        throw error;
      }
    },
    async approve(interruptId: string, approved: boolean) {
      await client.mutate({ mutation: ResolveDocument, variables: { input: { id: interruptId, approved } } });
    },
    close() {
      following.close();
      watch.unsubscribe();
    },
  };
}
