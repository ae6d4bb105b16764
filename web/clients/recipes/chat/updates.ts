import type { TypedDocumentNode } from "@graphql-typed-document-node/core";
import { applyDelta } from "gql-server-client";
import {
  type ChatEventsSubscription,
  ChatInterruptsFragmentDoc,
  type ChatMessageFragment,
  ChatMessageFragmentDoc,
  type ChatPageFragment,
  type ChatQuery,
  ChatQueueFragmentDoc,
  type ChatSequencesFragment,
  ChatSequencesFragmentDoc,
  ChatTranscriptFragmentDoc,
} from "../generated/operations";

export type ChatEvent = ChatEventsSubscription["sessionEvents"];
export type ChatView = NonNullable<ReturnType<typeof viewOf>>;
type Transcript = ChatSequencesFragment["messages"];
type Entity = { __typename: string; id: string };

/** What these updates need of a normalized cache. */
export interface ChatCache {
  read<Data extends Entity>(fragment: TypedDocumentNode<Data, unknown>, entity: Entity): Data | null;
  write<Data extends Entity>(fragment: TypedDocumentNode<Data, unknown>, data: NoInfer<Data>): void;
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

export function updatesOf(cache: ChatCache, sessionId: string) {
  const session = { __typename: "Session", id: sessionId } as const;
  const readMessage = (id: string) => cache.read(ChatMessageFragmentDoc, { __typename: "Message", id });

  function changeTranscript(change: (held: Transcript) => Partial<Transcript>) {
    const held = cache.read(ChatSequencesFragmentDoc, session)?.messages;
    if (held) cache.write(ChatTranscriptFragmentDoc, { ...session, messages: { ...held, ...change(held) } });
  }

  function setQueued(id: string, queued: boolean) {
    const held = cache.read(ChatQueueFragmentDoc, session)?.queuedMessages ?? [];
    const queuedMessages = listed(held, { __typename: "Message", id } as const, queued);
    cache.write(ChatQueueFragmentDoc, { ...session, queuedMessages });
  }

  function setPending(id: string, pending: boolean) {
    const held = cache.read(ChatInterruptsFragmentDoc, session)?.pendingInterrupts ?? [];
    const pendingInterrupts = listed(held, { __typename: "Interrupt", id } as const, pending);
    cache.write(ChatInterruptsFragmentDoc, { ...session, pendingInterrupts });
  }

  function applyEvent(event: ChatEvent) {
    switch (event.__typename) {
      case "MessageDelta": {
        const message = readMessage(event.messageId);
        return message && cache.write(ChatMessageFragmentDoc, applyDelta(message, event));
      }
      case "MessageChanged":
        changeTranscript((held) => placed(held, event.message));
        return setQueued(event.message.id, event.message.state === "QUEUED");
      case "MessageDeleted":
        changeTranscript(({ nodes }) => ({ nodes: nodes.filter(({ id }) => id !== event.messageId) }));
        return setQueued(event.messageId, false);
      case "TranscriptChanged":
        return changeTranscript(({ nodes }) => ({
          nodes: nodes.filter(({ sequence }) => (sequence ?? Infinity) <= event.keptThroughSequence),
        }));
      case "InterruptChanged":
        return setPending(event.interrupt.id, event.interrupt.status === "PENDING");
      default: // Nothing to do, also for kinds of event that a newer server adds.
    }
  }

  /** Where a page goes follows from the arguments that it was read with. */
  function applyPage(page: ChatPageFragment, { before, afterSequence }: Record<string, unknown>) {
    if (afterSequence !== undefined) return changeTranscript((held) => page.nodes.reduce(placed, held));
    if (before === undefined) return cache.write(ChatTranscriptFragmentDoc, { ...session, messages: page });
    changeTranscript(({ nodes, pageInfo }) => {
      if (before !== pageInfo.startCursor) return {};
      const later = nodes.filter(({ id }) => !page.nodes.some((node) => node.id === id));
      return { nodes: [...page.nodes, ...later], pageInfo: page.pageInfo };
    });
  }

  /** Shows a message under its client-made id, unless an event has already brought the stored one. */
  function applySent(id: string, content: string) {
    if (readMessage(id)) return;
    cache.write(ChatMessageFragmentDoc, {
      __typename: "Message",
      id,
      sequence: null,
      inTranscript: false,
      role: "USER",
      state: "QUEUED",
      revision: -1,
      content,
      parts: [],
    });
    setQueued(id, true);
  }

  return { applyEvent, applyPage, applySent, setQueued };
}

function placed(held: Transcript, message: ChatMessageFragment): Transcript {
  const nodes = held.nodes.filter(({ id }) => id !== message.id);
  const sequence = message.sequence ?? 0;
  // One from before the loaded pages would leave a gap. It comes with its own page.
  const loadedFrom = held.pageInfo.hasPreviousPage ? (held.nodes[0]?.sequence ?? 0) : 0;
  if (message.inTranscript && sequence >= loadedFrom) {
    const next = nodes.findIndex((node) => (node.sequence ?? 0) > sequence);
    nodes.splice(next < 0 ? nodes.length : next, 0, message);
  }
  return { ...held, nodes };
}

function listed<Item extends Entity>(items: Item[], item: Item, belongs: boolean) {
  if (!belongs) return items.filter(({ id }) => id !== item.id);
  return items.some(({ id }) => id === item.id) ? items : [...items, item];
}
