import { applyDelta } from "gql-server-client";
import type {
  ChatEventsSubscription,
  ChatListsFragment,
  ChatMessageFragment,
  ChatPageFragment,
  ChatQuery,
} from "../generated/operations";

export type ChatEvent = ChatEventsSubscription["sessionEvents"];
export type ChatView = NonNullable<ReturnType<typeof viewOf>>;

/** One session's part of a normalized cache. */
export interface ChatCache {
  readLists(): ChatListsFragment | null;
  writeLists(lists: Partial<ChatListsFragment>): void;
  readMessage(id: string): ChatMessageFragment | null;
  writeMessage(message: ChatMessageFragment): void;
}

export function viewOf(session: ChatQuery["session"] | undefined) {
  if (!session) return undefined;
  const { nodes, pageInfo } = session.messages;
  // A message can join the transcript while its optimistic copy is still in the queue.
  const waiting = session.queuedMessages.filter(({ id }) => !nodes.some((node) => node.id === id));
  return {
    status: session.status,
    messages: [...nodes, ...waiting],
    hasOlder: pageInfo.hasPreviousPage,
    interrupts: session.pendingInterrupts,
  };
}

export function applyEvent(cache: ChatCache, event: ChatEvent) {
  if (event.__typename === "MessageDelta") {
    const message = cache.readMessage(event.messageId);
    if (message) cache.writeMessage(applyDelta(message, event));
    return;
  }
  const lists = cache.readLists();
  if (!lists) return;
  switch (event.__typename) {
    case "MessageChanged":
      return cache.writeLists(placed(lists, event.message));
    case "MessageDeleted":
      return cache.writeLists(withoutMessage(lists, event.messageId));
    case "TranscriptChanged": {
      const nodes = lists.messages.nodes.filter(({ sequence }) => (sequence ?? Infinity) <= event.keptThroughSequence);
      return cache.writeLists({ messages: { ...lists.messages, nodes } });
    }
    case "InterruptChanged":
      return cache.writeLists({
        pendingInterrupts: listed(lists.pendingInterrupts, event.interrupt, event.interrupt.status === "PENDING"),
      });
    default: // Nothing to do, also for kinds of event that a newer server adds.
  }
}

/** Where a page goes follows from the arguments that it was read with. */
export function applyPage(cache: ChatCache, page: ChatPageFragment, args: Record<string, unknown>) {
  if (args.before === undefined && args.afterSequence === undefined) return cache.writeLists({ messages: page });
  const lists = cache.readLists();
  if (!lists) return;
  if (args.before === undefined) return cache.writeLists(page.nodes.reduce(placed, lists));
  if (args.before !== lists.messages.pageInfo.startCursor) return;
  const held = lists.messages.nodes.filter(({ id }) => !page.nodes.some((node) => node.id === id));
  cache.writeLists({ messages: { ...page, nodes: [...page.nodes, ...held] } });
}

/** Shows a message under its client-made id, unless an event has already brought the stored one. */
export function applySent(cache: ChatCache, id: string, content: string) {
  const lists = cache.readLists();
  if (!lists || cache.readMessage(id)) return;
  const message: ChatMessageFragment = {
    __typename: "Message",
    id,
    sequence: null,
    inTranscript: false,
    role: "USER",
    state: "QUEUED",
    revision: -1,
    content,
    parts: [],
  };
  cache.writeMessage(message);
  cache.writeLists({ queuedMessages: listed(lists.queuedMessages, message, true) });
}

function placed(lists: ChatListsFragment, message: ChatMessageFragment): ChatListsFragment {
  const { pageInfo } = lists.messages;
  const nodes = lists.messages.nodes.filter(({ id }) => id !== message.id);
  const sequence = message.sequence ?? 0;
  // One from before the loaded pages would leave a gap. It comes with its own page.
  const loadedFrom = pageInfo.hasPreviousPage ? (lists.messages.nodes[0]?.sequence ?? 0) : 0;
  if (message.inTranscript && sequence >= loadedFrom) {
    const next = nodes.findIndex((node) => (node.sequence ?? 0) > sequence);
    nodes.splice(next < 0 ? nodes.length : next, 0, message);
  }
  const queuedMessages = listed(lists.queuedMessages, message, message.state === "QUEUED");
  return { ...lists, messages: { ...lists.messages, nodes }, queuedMessages };
}

function withoutMessage({ messages, queuedMessages }: ChatListsFragment, messageId: string) {
  const other = ({ id }: { id: string }) => id !== messageId;
  return {
    messages: { ...messages, nodes: messages.nodes.filter(other) },
    queuedMessages: queuedMessages.filter(other),
  };
}

function listed<Item extends { id: string }>(items: Item[], item: Item, belongs: boolean) {
  if (!belongs) return items.filter(({ id }) => id !== item.id);
  return items.some(({ id }) => id === item.id) ? items : [...items, item];
}
