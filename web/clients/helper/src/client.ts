import type { Client } from "graphql-ws";

import { type ChatClientOptions, createApi } from "./api.js";
import { createSessionStore, type SessionStore } from "./session/store.js";
import { createSessionListStore, type SessionFilter, type SessionListStore } from "./session-list.js";
import { createFinishSignIn } from "./sign-in.js";
import type { Connection } from "./socket.js";
import type { Store } from "./store.js";

export interface ChatClient {
  /** The store of this session, the same one each time. Without an id, of the one that its first message will make. */
  readonly session: (id?: string) => SessionStore;
  /** A new store that lists the caller's sessions. */
  readonly sessions: (filter?: SessionFilter) => SessionListStore;
  /** The address from which this page can load the file of a `FilePart`. */
  readonly fileUrl: (file: { url: string }) => string;
  /** Ends a sign-in, given the address that the browser came back to: this page's by default. Returns the tool server. */
  readonly finishSignIn: (callbackUrl?: string) => Promise<string>;
  readonly connection: Store<Connection>;
  /** Its graphql-ws client, which Apollo, urql or Relay can share. */
  readonly socket: Client;
}

/** Make one for each signed-in user: it holds their drafts and their socket. */
export function createChatClient(options: ChatClientOptions): ChatClient {
  const api = createApi(options);
  const stores = new Map<string | undefined, SessionStore>();

  function session(id?: string) {
    const held = stores.get(id);
    if (held) return held;
    const store = createSessionStore(api, id, (madeId) => {
      stores.delete(undefined);
      stores.set(madeId, store);
    });
    stores.set(id, store);
    return store;
  }

  const sessions = (filter: SessionFilter = {}) => createSessionListStore(api, filter);
  const finishSignIn = createFinishSignIn(api);
  return { session, sessions, finishSignIn, fileUrl: api.fileUrl, connection: api.connection, socket: api.socket };
}
