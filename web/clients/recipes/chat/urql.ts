import { Client, fetchExchange, getOperationName, type OperationResult, subscriptionExchange } from "@urql/core";
import { type Cache, cacheExchange } from "@urql/exchange-graphcache";
import { retryExchange } from "@urql/exchange-retry";
import { createFetch, createSocket, type GetToken } from "../connection";
import {
  ChatDocument,
  ChatEventsDocument,
  type ChatEventsSubscription,
  type ChatPageFragment,
  ResolveDocument,
  SendDocument,
} from "../generated/operations";
import schema from "../generated/graphcache-schema";
import { type ChatObserver, type ChatSource, follow } from "./follow";
import { type ChatCache, updatesOf, viewOf } from "./updates";

type Sent = { input: { id: string; sessionId: string; content: string } };

const graphcache = () =>
  cacheExchange({
    schema,
    // Types without an id are stored inside their parent.
    keys: new Proxy({}, { get: () => (data: { id?: string }) => data.id ?? null }),
    optimistic: {
      enqueueMessage: ({ input }: Sent) => ({
        __typename: "EnqueuePayload",
        message: { __typename: "Message", id: input.id },
      }),
    },
    updates: {
      Session: {
        messages(session: { id: string; messages: ChatPageFragment }, args, cache) {
          if (args.first ?? args.last) updates(cache, session.id).applyPage(session.messages, args);
        },
      },
      Mutation: {
        enqueueMessage: (_, { input }: Sent, cache) =>
          updates(cache, input.sessionId).applySent(input.id, input.content),
      },
      Subscription: {
        sessionEvents: (data: ChatEventsSubscription, { sessionId }: { sessionId: string }, cache) =>
          updates(cache, sessionId).applyEvent(data.sessionEvents),
      },
    },
    resolvers: {
      Session: {
        // An event's updater sees optimistic data, so it can keep the id of a message whose sending then fails.
        queuedMessages: (_, __, cache, { parentKey }) =>
          (cache.resolve(parentKey, "queuedMessages") as string[] | undefined)?.filter((key) =>
            cache.resolve(key, "state"),
          ),
      },
    },
  });

export function createClient(url: string, getToken: GetToken) {
  const socket = createSocket(url, getToken);
  return new Client({
    url,
    fetch: createFetch(getToken),
    exchanges: [
      graphcache(),
      retryExchange({
        initialDelayMs: 300,
        maxDelayMs: 5000,
        maxNumberAttempts: Infinity,
        // `Send` is safe to repeat because it carries its own id.
        retryIf: (error, { kind, query }) =>
          !!error.networkError && (kind === "query" || getOperationName(query) === "Send"),
      }),
      fetchExchange,
      subscriptionExchange({
        forwardSubscription: (request) => ({
          subscribe: (sink) => ({ unsubscribe: socket.subscribe({ ...request, query: request.query ?? "" }, sink) }),
        }),
      }),
    ],
  });
}

function updates(cache: Cache, sessionId: string) {
  const access: ChatCache = {
    read: (fragment, entity) => cache.readFragment(fragment, entity as never),
    write: (fragment, data) => cache.writeFragment(fragment, data),
  };
  return updatesOf(access, sessionId);
}

function dataOf<Data>({ data, error }: Pick<OperationResult<Data>, "data" | "error">) {
  if (error) throw error;
  return data;
}

export async function openChat(client: Client, id: string, observer: ChatObserver) {
  const cacheOnly = { requestPolicy: "cache-only" } as const;
  const source: ChatSource = {
    held: () => client.readQuery(ChatDocument, { id }, cacheOnly)?.data?.session,
    read: async (query, variables) => dataOf(await client.query(query, variables, { requestPolicy: "network-only" })),
    subscribe(after, next, fail) {
      const events = client.subscription(ChatEventsDocument, { id, after }).subscribe(({ data, error }) => {
        if (error) fail(error, error.graphQLErrors[0]?.extensions.code);
        else if (data) next(data.sessionEvents);
      });
      return () => events.unsubscribe();
    },
  };
  const following = await follow(id, source, observer);
  const watch = client.query(ChatDocument, { id }, cacheOnly).subscribe(({ data }) => {
    const view = viewOf(data?.session);
    if (view) observer.next(view);
  });

  return {
    loadOlder: following.loadOlder,
    async send(content: string) {
      dataOf(await client.mutation(SendDocument, { input: { id: crypto.randomUUID(), sessionId: id, content } }));
    },
    async approve(interruptId: string, approved: boolean) {
      dataOf(await client.mutation(ResolveDocument, { input: { id: interruptId, approved } }));
    },
    close() {
      following.close();
      watch.unsubscribe();
    },
  };
}
