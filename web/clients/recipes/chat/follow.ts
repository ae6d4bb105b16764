import type { TypedDocumentNode } from "@graphql-typed-document-node/core";
import {
  type ChatPageFragment,
  type ChatQuery,
  LaterMessagesDocument,
  NewestMessagesDocument,
  OlderMessagesDocument,
} from "../generated/operations";
import type { ChatEvent, ChatView } from "./updates";

export interface ChatObserver {
  next(view: ChatView): void;
  error(error: unknown): void;
}

/** What `follow` needs of a GraphQL client. Pages and events are in the cache by the time they are handed over. */
export interface ChatSource {
  held(): ChatQuery["session"] | undefined;
  read<Data extends { session: { messages: ChatPageFragment } | null }, Variables extends { id: string }>(
    query: TypedDocumentNode<Data, Variables>,
    variables: Variables,
  ): Promise<Data | undefined>;
  subscribe(after: string, next: (event: ChatEvent) => void, fail: (error: Error, code: unknown) => void): () => void;
}

/** Keeps a session's cache current. After any read, events go on from a cursor no later than that read. */
export async function follow(id: string, source: ChatSource, observer: ChatObserver) {
  let cursor = "";
  let unsubscribe: (() => void) | undefined;
  let closed = false;
  const report = (error: unknown) => observer.error(error);

  function listen(after: string) {
    unsubscribe?.();
    cursor = after;
    if (!closed) unsubscribe = source.subscribe(after, onEvent, onError);
  }

  function onEvent(event: ChatEvent) {
    cursor = event.cursor;
    if (event.__typename === "TranscriptChanged") readOn(event.keptThroughSequence, event.cursor).catch(report);
    if (event.__typename === "SessionDeleted") report(new Error("The session was deleted."));
  }

  function onError(error: Error, code: unknown) {
    if (code === "CURSOR_EXPIRED" || code === "CURSOR_INVALID") reload().catch(report);
    else report(error);
  }

  async function reload() {
    const data = await source.read(NewestMessagesDocument, { id });
    if (!data?.session) throw new Error(`There is no session ${id}.`);
    listen(data.session.eventCursor);
  }

  async function readOn(afterSequence: number, after: string) {
    unsubscribe?.();
    if (!source.held()?.messages.nodes.length) return reload();
    const data = await source.read(LaterMessagesDocument, { id, afterSequence });
    if (data?.session?.messages.pageInfo.hasNextPage) return reload();
    listen(after);
  }

  async function loadOlder() {
    const pageInfo = source.held()?.messages.pageInfo;
    if (!pageInfo?.hasPreviousPage || !pageInfo.startCursor) return;
    const after = cursor;
    await source.read(OlderMessagesDocument, { id, before: pageInfo.startCursor });
    // The page may be older than an edit that arrived meanwhile. Applying events twice does no harm.
    if (cursor !== after) listen(after);
  }

  function close() {
    closed = true;
    unsubscribe?.();
  }

  await reload();
  return { loadOlder, close };
}
