import { type ChatClient, createChatClient } from "../client.js";
import { asChatError, ChatError, isPassing } from "../errors.js";
import type { SessionStore } from "../session/store.js";
import { createStore, type Store } from "../store.js";
import { createIdentify, type Identity, type VisitedAgent, type VisitOptions } from "./identity.js";

export type { VisitOptions };

export type VisitState =
  | { status: "loading" }
  | { status: "failed"; error: ChatError }
  | { status: "ready"; client: ChatClient; session: SessionStore; agent: VisitedAgent | undefined };

export interface VisitStore extends Store<VisitState> {
  /** Asks again who is there, and shows that person's conversation. It is also how to try again after a failure. */
  readonly check: () => Promise<void>;
  /** Leaves the conversation. The next message starts another. */
  readonly startOver: () => void;
}

/** The one conversation of whoever is at this browser, as a user or a guest. It is kept over a reload. */
export function createVisit(options: VisitOptions): VisitStore {
  const identify = createIdentify(options);
  /** The person last seen. Their client outlasts a failure, because it holds their draft. */
  let visitor: { identity: Identity; client: ChatClient; token: string | undefined } | undefined;
  let stopWatching: (() => void)[] = [];
  let isWatched = false;
  /** Checks run one at a time, so that a slow answer about one person can't follow that about the next. */
  let lastCheck = Promise.resolve();

  const { store, update } = createStore<VisitState>({ status: "loading" }, (signal) => {
    isWatched = true;
    void check();
    // Somebody may have signed out in another tab.
    document.addEventListener("visibilitychange", () => void (document.hidden || check()), { signal });
    signal.addEventListener("abort", () => {
      isWatched = false;
      show({ status: "loading" });
    });
  });

  function show(state: VisitState) {
    for (const stop of stopWatching.splice(0)) stop();
    update(() => state);
  }

  async function givenToken() {
    try {
      return (await options.token?.()) || undefined;
    } catch (cause) {
      throw new ChatError(`The token function failed: ${asChatError(cause).message}`, "UNAUTHENTICATED", { cause });
    }
  }

  const check = (getToken = givenToken) => (lastCheck = lastCheck.then(() => meet(getToken)));

  async function meet(getToken: typeof givenToken) {
    let token;
    try {
      token = await getToken();
      const identity = await identify(token);
      const state = store.getState();
      if (visitor?.identity.who === identity.who) visitor.token = token;
      else {
        // A guest who signs in, or whose token ends, is still the one who was typing.
        // Not at once, because a message that waits for this check has yet to return to the draft.
        if (visitor?.identity.guestToken && state.status === "ready") setTimeout(takeDraft, 0, state.session);
        visitor = { identity, client: clientFor(identity), token };
      }
      const goesOn = state.status === "ready" && state.client === visitor.client;
      if (!goesOn || state.session.getState().status === "failed") open(identity.sessionId.get());
    } catch (thrown) {
      const error = asChatError(thrown);
      // An outage is no reason to hide the conversation from the same token.
      if (isPassing(error) && store.getState().status === "ready" && token === visitor?.token) return;
      show({ status: "failed", error });
    }
  }

  function takeDraft(from: SessionStore) {
    const state = store.getState();
    if (state.status !== "ready" || state.session === from) return;
    state.session.setDraft(from.getState().draft);
    state.session.setDraftFiles(from.getState().draftFiles);
  }

  /** Its requests go out with this person's token or not at all, whoever has signed in meanwhile. */
  function clientFor(identity: Identity) {
    const isCurrent = (token: string | undefined) => visitor?.identity === identity && visitor.token === token;
    async function token() {
      const given = await givenToken();
      if (!isCurrent(given)) await check(() => Promise.resolve(given));
      if (isCurrent(given)) return identity.guestToken?.() ?? given;
      const state = store.getState();
      throw state.status === "failed" ? state.error : new ChatError("Another user has signed in.", "UNAUTHENTICATED");
    }
    return createChatClient({ url: options.url, token });
  }

  function open(id: string | undefined) {
    if (!visitor || !isWatched) return;
    const { identity, client } = visitor;
    const session = client.session(id);
    let before = session.getState();
    show({ status: "ready", client, session, agent: identity.agent });
    stopWatching = [
      session.subscribe(() => {
        const earlier = before;
        const { id, status, error } = (before = session.getState());
        if (id !== earlier.id) identity.sessionId.set(id);
        if (status === "gone") {
          startOver();
          takeDraft(session);
          // Its owner may have gone with it.
          void check();
        } else if (error !== earlier.error && error?.code === "UNAUTHENTICATED") void check();
      }),
      client.connection.subscribe(() => void (client.connection.getState() === "refused" && check())),
    ];
  }

  function startOver() {
    visitor?.identity.sessionId.set(undefined);
    open(undefined);
  }

  return { ...store, check: () => (isWatched ? check() : Promise.resolve()), startOver };
}
