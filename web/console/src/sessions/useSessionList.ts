import { useEffect, useState } from "react";
import { repeat, takeWhile } from "rxjs";

import { client } from "@/api/client";
import { readThenFollow } from "@/api/feed";
import {
  FeedCursorDocument,
  SessionListEventsDocument,
  type SessionRowFragment,
  SessionsDocument,
  type SessionStatus,
} from "@/api/generated";

export interface SessionFilter {
  search: string | undefined;
  status: SessionStatus | undefined;
}

interface List {
  sessions?: SessionRowFragment[];
  /** Present while there is another page. */
  nextCursor?: string | null;
  error?: unknown;
}

/** On a busy server the list would grow without end, so it starts again from its first page after this many. */
const MOST_SESSIONS_FOLLOWED = 300;

function matches(session: SessionRowFragment, { search, status }: SessionFilter) {
  const title = session.title?.toLowerCase() ?? "";
  return (!status || session.status === status) && (!search || title.includes(search.toLowerCase()));
}

const byActivity = (a: SessionRowFragment, b: SessionRowFragment) => Date.parse(b.activeAt) - Date.parse(a.activeAt);

async function readPage(filter: SessionFilter, after?: string) {
  const { data } = await client.query({
    query: SessionsDocument,
    variables: { ...filter, after },
    fetchPolicy: "no-cache",
  });
  const pageInfo = data?.sessions.pageInfo;
  return { sessions: data?.sessions.nodes ?? [], nextCursor: pageInfo?.hasNextPage ? pageInfo.endCursor : null };
}

function follow(filter: SessionFilter, change: (update: (list: List) => List) => void) {
  const followed = new Set<string>();
  return readThenFollow({
    // The cursor comes before the list, so that no change falls between them.
    async read() {
      const { data } = await client.query({ query: FeedCursorDocument, fetchPolicy: "no-cache" });
      const page = await readPage(filter);
      followed.clear();
      change(() => page);
      return data?.agentMessageCursor ?? null;
    },
    subscribe: (after) =>
      client.subscribe({ query: SessionListEventsDocument, variables: { after }, fetchPolicy: "no-cache" }),
    apply({ sessionListEvents: { sessionId, session } }) {
      const joining = session && matches(session, filter) ? [session] : [];
      if (joining.length > 0) followed.add(sessionId);
      change((list) => {
        const others = list.sessions?.filter(({ id }) => id !== sessionId) ?? [];
        return { ...list, sessions: [...joining, ...others].sort(byActivity) };
      });
    },
  }).pipe(
    takeWhile(() => followed.size < MOST_SESSIONS_FOLLOWED),
    repeat({ delay: 1000 }),
  );
}

export function useSessionList({ search, status }: SessionFilter) {
  const [list, setList] = useState<List>({});
  useEffect(() => {
    const subscription = follow({ search, status }, (update) => subscription.closed || setList(update)).subscribe({
      error: (error: unknown) => setList({ error }),
    });
    return () => subscription.unsubscribe();
  }, [search, status]);

  async function loadMore(after: string) {
    const page = await readPage({ search, status }, after);
    setList((held) => {
      if (held.nextCursor !== after || !held.sessions) return held;
      const ids = new Set(held.sessions.map(({ id }) => id));
      const sessions = [...held.sessions, ...page.sessions.filter(({ id }) => !ids.has(id))];
      return { sessions: sessions.sort(byActivity), nextCursor: page.nextCursor };
    });
  }

  const { sessions, nextCursor, error } = list;
  return { sessions, error, loadMore: nextCursor ? () => loadMore(nextCursor) : undefined };
}
