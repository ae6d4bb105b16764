import { useQuery, useSubscription } from "@apollo/client/react";

import { isLostCursor } from "@/api/errors";
import {
  FeedCursorDocument,
  SessionListEventsDocument,
  type SessionListEventsSubscription,
  type SessionRowFragment,
  SessionsDocument,
  type SessionStatus,
} from "@/api/generated";
import { showError } from "@/ui/toast";

export interface SessionFilter {
  search: string | undefined;
  status: SessionStatus | undefined;
}

function matches(session: SessionRowFragment, { search, status }: SessionFilter) {
  const title = session.title?.toLowerCase() ?? "";
  return (!status || session.status === status) && (!search || title.includes(search.toLowerCase()));
}

const byActivity = (a: SessionRowFragment, b: SessionRowFragment) => Date.parse(b.activeAt) - Date.parse(a.activeAt);

/** Reads the feed's cursor, then the list, then follows from the cursor, so that no change falls in between. */
export function useSessionList(filter: SessionFilter) {
  const feed = useQuery(FeedCursorDocument, { fetchPolicy: "no-cache" });
  const after = feed.data?.agentMessageCursor;
  const list = useQuery(SessionsDocument, {
    variables: filter,
    skip: !after,
    fetchPolicy: "network-only",
    nextFetchPolicy: (_, { reason }) => (reason === "variables-changed" ? "network-only" : "cache-first"),
  });
  const connection = (list.data ?? list.previousData)?.sessions;

  function apply({ sessionId, session }: SessionListEventsSubscription["sessionListEvents"]) {
    list.updateQuery((_, { complete, previousData }) => {
      if (!complete) return;
      const { nodes } = previousData.sessions;
      const belongs = session && matches(session, filter);
      // The cache has already updated a row that is shown; only joining and leaving are left to do.
      if (nodes.some(({ id }) => id === sessionId) === Boolean(belongs)) return;
      const next = belongs ? [session, ...nodes] : nodes.filter(({ id }) => id !== sessionId);
      return { sessions: { ...previousData.sessions, nodes: next } };
    });
  }

  useSubscription(SessionListEventsDocument, {
    variables: { after },
    skip: !connection,
    ignoreResults: true,
    onData: ({ data: { data } }) => data && apply(data.sessionListEvents),
    onError(error) {
      if (!isLostCursor(error)) showError(error);
      else
        feed
          .refetch()
          .then(() => list.refetch())
          .catch(showError);
    },
  });

  const pageInfo = connection?.pageInfo;
  return {
    sessions: connection?.nodes.toSorted(byActivity),
    error: feed.error ?? list.error,
    loadMore: pageInfo?.hasNextPage ? () => list.fetchMore({ variables: { after: pageInfo.endCursor } }) : undefined,
  };
}
