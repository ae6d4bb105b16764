import { applyDelta, type Delta } from "gql-server-client";
import { useEffect } from "react";
import {
  graphql,
  requestSubscription,
  useLazyLoadQuery,
  usePaginationFragment,
  useRelayEnvironment,
} from "react-relay";
import { ConnectionHandler, type RecordProxy, type RecordSourceProxy } from "relay-runtime";
import type { useTranscript_session$key } from "./__generated__/useTranscript_session.graphql";
import type { useTranscriptPageQuery } from "./__generated__/useTranscriptPageQuery.graphql";
import type { useTranscriptQuery } from "./__generated__/useTranscriptQuery.graphql";
import type { useTranscriptSubscription } from "./__generated__/useTranscriptSubscription.graphql";

const query = graphql`
  query useTranscriptQuery($id: ID!) {
    session(id: $id) @required(action: THROW) { ...useTranscript_session }
  }
`;

const fragment = graphql`
  fragment useTranscript_session on Session
  @argumentDefinitions(last: { type: "Int", defaultValue: 20 }, before: { type: "String" })
  @refetchable(queryName: "useTranscriptPageQuery") {
    eventCursor
    state
    needsStaff
    pendingInterrupts { id kind request }
    messages(last: $last, before: $before) @connection(key: "useTranscript_messages") {
      edges {
        node {
          id sequence role state revision
          parts { __typename id ... on TextPart { text } ... on ToolCallPart { name status progress progressMessage } }
        }
      }
    }
  }
`;

const subscription = graphql`
  subscription useTranscriptSubscription($id: ID!, $after: String) {
    sessionEvents(sessionId: $id, after: $after) {
      __typename
      cursor
      ... on MessageChanged {
        message {
          id sequence inTranscript role state revision
          parts { __typename id ... on TextPart { text } ... on ToolCallPart { name status progress progressMessage } }
        }
      }
      ... on SessionChanged { session { id state needsStaff } }
      ... on InterruptChanged { interrupt { run { session { id pendingInterrupts { id kind request } } } } }
      ... on MessageDelta { messageId revision partId text }
      ... on MessageDeleted { messageId }
    }
  }
`;

export function useTranscript(id: string, onError: (error: Error) => void) {
  const environment = useRelayEnvironment();
  const { session } = useLazyLoadQuery<useTranscriptQuery>(query, { id });
  const { data, hasPrevious, loadPrevious, refetch } = usePaginationFragment<
    useTranscriptPageQuery,
    useTranscript_session$key
  >(fragment, session);

  useEffect(() => {
    const events = requestSubscription<useTranscriptSubscription>(environment, {
      subscription,
      variables: { id, after: data.eventCursor },
      onError,
      onNext(response) {
        if (response?.sessionEvents.__typename === "TranscriptChanged") refetch({}, { fetchPolicy: "network-only" });
      },
      updater(store, response) {
        const event = response?.sessionEvents;
        const connection = store.get(ConnectionHandler.getConnectionID(id, "useTranscript_messages"));
        if (!event || !connection) return;
        const { message, messageId, revision, partId, text } = event;
        if (message?.inTranscript) append(store, connection, message.id);
        if (messageId && event.__typename === "MessageDeleted") ConnectionHandler.deleteNode(connection, messageId);
        if (messageId && revision && partId && text) grow(store, messageId, { revision, partId, text });
      },
    });
    return () => events.dispose();
  }, [environment, id, data.eventCursor, refetch, onError]);

  const { state, needsStaff, pendingInterrupts: interrupts } = data;
  const messages = data.messages.edges.map(({ node }) => node);
  return { messages, state, needsStaff, interrupts, hasPrevious, loadPrevious, refetch };
}

function append(store: RecordSourceProxy, connection: RecordProxy, id: string) {
  const message = store.get(id);
  const last = connection.getLinkedRecords("edges")?.at(-1)?.getLinkedRecord("node");
  if (!message || Number(message.getValue("sequence")) <= Number(last?.getValue("sequence") ?? -1)) return;
  ConnectionHandler.insertEdgeAfter(
    connection,
    ConnectionHandler.createEdge(store, connection, message, "MessageEdge"),
  );
}

function grow(store: RecordSourceProxy, messageId: string, delta: Delta) {
  const message = store.get(messageId);
  const part = store.get(delta.partId);
  if (!message || !part) return;
  const held = { __typename: part.getType(), id: delta.partId, text: part.getValue("text") as string | undefined };
  const next = applyDelta({ revision: Number(message.getValue("revision")), parts: [held] }, delta);
  message.setValue(next.revision, "revision");
  part.setValue(next.parts[0]?.text, "text");
}
