import type { Api } from "./api.js";
import { asChatError, type ChatError } from "./errors.js";
import { keepFollowing } from "./feed.js";
import { FeedCursor, SessionListEvents, type SessionRowFragment, Sessions, type SessionStatus } from "./generated.js";
import { createStore, type Store } from "./store.js";

export type SessionRow = SessionRowFragment;

export interface SessionFilter {
  /** Only sessions whose title contains this text, in any letter case. */
  search?: string | undefined;
  status?: SessionStatus | undefined;
}

export interface SessionListState {
  status: "loading" | "ready" | "failed";
  /** Why following, or loading more, failed. */
  error: ChatError | undefined;
  /** The most recently active first. */
  sessions: SessionRow[];
  /** Set while there are more sessions to load. */
  nextCursor: string | undefined;
}

export interface SessionListStore extends Store<SessionListState> {
  readonly loadMore: () => Promise<void>;
}

/** On a busy server the list would grow without end, so it starts again from its first page after this many. */
const MOST_SESSIONS_FOLLOWED = 300;

const byActivity = (a: SessionRow, b: SessionRow) => Date.parse(b.activeAt) - Date.parse(a.activeAt);

function matches(session: SessionRow, { search, status }: SessionFilter) {
  const title = session.title?.toLowerCase() ?? "";
  return (!status || session.status === status) && (!search || title.includes(search.toLowerCase()));
}

export function createSessionListStore(api: Api, filter: SessionFilter): SessionListStore {
  const loading: SessionListState = { status: "loading", error: undefined, sessions: [], nextCursor: undefined };
  const { store, update } = createStore(loading, (signal) => {
    const fail = (error: ChatError) => update((list) => ({ ...list, status: "failed", error }));
    void keepFollowing(signal, () => follow(signal), fail);
  });

  async function readPage(after: string | undefined, signal?: AbortSignal) {
    const variables = { search: filter.search || undefined, status: filter.status, after };
    const { nodes, pageInfo } = (await api.query(Sessions, variables, signal)).sessions;
    return { sessions: nodes, nextCursor: (pageInfo.hasNextPage && pageInfo.endCursor) || undefined };
  }

  async function follow(signal: AbortSignal) {
    // The cursor comes before the list, so that no change falls between them.
    const { agentMessageCursor: after } = await api.query(FeedCursor, {}, signal);
    const page = await readPage(undefined, signal);
    update(() => ({ ...page, status: "ready", error: undefined }));

    const followed = new Set<string>();
    for await (const { sessionListEvents } of api.subscribe(SessionListEvents, { after }, signal)) {
      const { sessionId, session } = sessionListEvents;
      const joining = session && matches(session, filter) ? [session] : [];
      update((list) => {
        const others = list.sessions.filter(({ id }) => id !== sessionId);
        return { ...list, sessions: [...joining, ...others].sort(byActivity) };
      });
      if (joining.length > 0) followed.add(sessionId);
      if (followed.size >= MOST_SESSIONS_FOLLOWED) return;
    }
  }

  async function readMore() {
    const after = store.getState().nextCursor;
    if (!after) return;
    const { sessions, nextCursor } = await readPage(after);
    update((list) => {
      if (list.nextCursor !== after) return list;
      const held = new Set(list.sessions.map(({ id }) => id));
      const all = [...list.sessions, ...sessions.filter(({ id }) => !held.has(id))];
      return { ...list, sessions: all.sort(byActivity), nextCursor };
    });
  }

  function loadMore() {
    const loaded = readMore();
    loaded.catch((error: unknown) => update((list) => ({ ...list, error: asChatError(error) })));
    return loaded;
  }

  return { ...store, loadMore };
}
