import { client } from "@/api/client";
import { readThenFollow } from "@/api/feed";
import {
  ChatDocument,
  ChatEventsDocument,
  type ChatEventsSubscription,
  ChatRunFragmentDoc,
  type SessionSummaryFragment,
  SessionSummaryFragmentDoc,
} from "@/api/generated";

import { forgetMessages, storeDelta, storeMessage } from "./messageCache";
import type { ChatAction } from "./state";

type Dispatch = (action: ChatAction) => void;

/** Reads a session's newest messages, then applies each event after that read, in order. Returns how to stop. */
export function follow(id: string, dispatch: Dispatch): () => void {
  const subscription = readThenFollow({
    read: () => read(id, dispatch, { keepOlder: false }),
    subscribe: (after) =>
      client.subscribe({ query: ChatEventsDocument, variables: { id, after }, fetchPolicy: "no-cache" }),
    apply: ({ sessionEvents }) => apply(id, sessionEvents, dispatch),
  }).subscribe({ error: (error: unknown) => dispatch({ type: "failed", error }) });
  return () => {
    subscription.unsubscribe();
    forgetMessages();
  };
}

async function read(id: string, dispatch: Dispatch, { keepOlder }: { keepOlder: boolean }) {
  const { data } = await client.query({ query: ChatDocument, variables: { id }, fetchPolicy: "no-cache" });
  const session = data?.session;
  if (!session) {
    dispatch({ type: "gone" });
    return null;
  }
  storeSession(session);
  [...session.messages.nodes, ...session.queuedMessages].forEach(storeMessage);
  dispatch({ type: "read", session, keepOlder });
  return session.eventCursor;
}

function storeSession(data: SessionSummaryFragment) {
  client.writeFragment({ fragment: SessionSummaryFragmentDoc, fragmentName: "SessionSummary", data });
}

async function apply(id: string, event: ChatEventsSubscription["sessionEvents"], dispatch: Dispatch) {
  switch (event.__typename) {
    case "MessageDelta":
      await storeDelta(event);
      break;
    case "MessageChanged":
      storeMessage(event.message);
      dispatch({ type: "message", message: event.message });
      break;
    case "MessageDeleted":
      dispatch({ type: "removed", id: event.messageId });
      break;
    case "RunChanged":
      client.writeFragment({ fragment: ChatRunFragmentDoc, fragmentName: "ChatRun", data: event.run });
      dispatch({ type: "run", run: event.run });
      break;
    case "InterruptChanged":
      dispatch({ type: "interrupt", interrupt: event.interrupt });
      break;
    case "TranscriptChanged":
      await read(id, dispatch, { keepOlder: true });
      break;
    case "SessionChanged":
      storeSession(event.session);
      break;
    case "SessionDeleted":
      dispatch({ type: "gone" });
      break;
  }
}
