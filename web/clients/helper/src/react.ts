import { useEffect, useMemo, useState, useSyncExternalStore } from "react";

import type { ChatClient } from "./client.js";
import { asChatError } from "./errors.js";
import { type PendingCall, pendingCallsOf } from "./session/progress.js";
import type { SessionState } from "./session/state.js";
import type { SessionActions } from "./session/store.js";
import type { SessionFilter, SessionListState } from "./session-list.js";
import type { SignInState } from "./sign-in.js";
import type { Connection } from "./socket.js";
import type { Store } from "./store.js";

export type Chat = SessionState & SessionActions & { pendingCalls: PendingCall[] };

function useStore<State>({ subscribe, getState }: Store<State>) {
  return useSyncExternalStore(subscribe, getState, getState);
}

/** A live session and its actions. Without an id, the first message makes the session, and `id` then names it. */
export function useSession(client: ChatClient, id?: string): Chat {
  const store = useMemo(() => client.session(id), [client, id]);
  const state = useStore(store);
  return useMemo(() => ({ ...store, ...state, pendingCalls: pendingCallsOf(state) }), [store, state]);
}

/** A live list of the caller's sessions. */
export function useSessions(
  client: ChatClient,
  { search, status }: SessionFilter = {},
): SessionListState & { loadMore: () => Promise<void> } {
  const store = useMemo(() => client.sessions({ search, status }), [client, search, status]);
  return { ...useStore(store), loadMore: store.loadMore };
}

/** For the page at a tool server's `redirect_url`. It ends the sign-in with the page's own address. */
export function useFinishSignIn(client: ChatClient): SignInState {
  const [state, setState] = useState<SignInState>({ status: "working" });
  useEffect(() => {
    client.finishSignIn().then(
      (toolServer) => setState({ status: "done", toolServer }),
      (error: unknown) => setState({ status: "failed", error: asChatError(error) }),
    );
  }, [client]);
  return state;
}

export function useConnection(client: ChatClient): Connection {
  return useStore(client.connection);
}
