import { v4 as uuid } from "uuid";

import type { Api } from "../api.js";
import { asChatError, ChatError } from "../errors.js";
import * as operations from "../generated.js";
import { createStore, type Store } from "../store.js";
import type { Operation } from "../transport.js";
import { Outbox, type SendOptions } from "./outbox.js";
import { SessionReader } from "./reader.js";
import { emptyState, isSending, type Message, type SessionState } from "./state.js";

/** An action that fails rejects with a `ChatError` and also sets the state's `error`, so you need not catch it. */
export interface SessionActions {
  readonly setDraft: (text: string) => void;
  readonly setDraftFiles: (files: Iterable<File>) => void;
  /** Sends the draft with its files, and empties it. A blank draft without files is not sent. */
  readonly sendDraft: (options?: Omit<SendOptions, "files">) => Promise<void>;
  readonly send: (content: string, options?: SendOptions) => Promise<void>;
  /** Edits `session.state`. Given `expectedVersion`, it fails unless that is still its `stateVersion`. */
  readonly patchState: (patch: readonly PatchOperation[], expectedVersion?: number) => Promise<void>;
  /** Cancels the active run. */
  readonly stop: () => Promise<void>;
  /** Cancels that run and its pending calls, which go on after the run has ended. */
  readonly cancel: (runId: string) => Promise<void>;
  /** Runs a failed or stopped run again. */
  readonly retry: (runId: string) => Promise<void>;
  /** Asks for another reply, as an alternative to this one. */
  readonly regenerate: (messageId: string) => Promise<void>;
  /** Sends other words as an alternative to a user's message, with the same files. */
  readonly resend: (messageId: string, content: string) => Promise<void>;
  /** Switches to the branch of the message's alternative at this index, from 0 to `alternativeCount - 1`. */
  readonly selectAlternative: (messageId: string, index: number) => Promise<void>;
  /** Copies the transcript up to this message into a new session, and returns its id. */
  readonly fork: (messageId: string) => Promise<string>;
  /** Changes a message's text in place. A user can do so only while nothing follows it, as while it is queued. */
  readonly editMessage: (messageId: string, content: string) => Promise<void>;
  /** Deletes a message, or withdraws a queued one. A user can't delete a reply from staff, or what came before it. */
  readonly deleteMessage: (messageId: string) => Promise<void>;
  /** Rates a reply. Null takes the rating back. In another's session, it sets `staffFeedback`. */
  readonly rate: (messageId: string, rating: operations.Rating | null, comment?: string) => Promise<void>;
  /** Approves or denies a tool call, answers a question, or gives a client-side tool's result. */
  readonly resolve: (interruptId: string, answer: Answer) => Promise<void>;
  /** Declines to answer an interrupt. */
  readonly dismiss: (interruptId: string) => Promise<void>;
  /** A new address for a message's file. The one that came with the message expires. */
  readonly renewFileUrl: (fileId: string) => Promise<string>;
  readonly loadOlder: () => Promise<void>;
  readonly loadNewer: () => Promise<void>;
  /** Loads the transcript around this message, and not what lies between. False if it is not in the transcript. */
  readonly showMessage: (messageId: string) => Promise<boolean>;
  /** Reads up to 50 messages on each side of this one, on its branch, and leaves the transcript as it is. */
  readonly readBranch: (messageId: string) => Promise<Message[]>;
  /** Goes back to the transcript's end after `showMessage`. Sending does that too. */
  readonly showLatest: () => Promise<void>;
  /** Fills `subagentMessages` for this run. */
  readonly loadSubagent: (runId: string) => Promise<void>;
}

/** An operation of a JSON Patch (RFC 6902). */
export type PatchOperation =
  | { op: "add" | "replace" | "test"; path: string; value: unknown }
  | { op: "move" | "copy"; path: string; from: string }
  | { op: "remove"; path: string };

export type Answer = Omit<operations.ResolveInterruptInput, "id">;

/** It follows the session while it has a subscriber. Without one, it keeps only the draft and what is being sent. */
export interface SessionStore extends Store<SessionState>, SessionActions {}

export function createSessionStore(api: Api, id: string | undefined, onMade: (id: string) => void): SessionStore {
  let watched: AbortSignal | undefined;
  let reader: SessionReader | undefined;
  let reading: AbortController | undefined;
  /** The sequence at which the reader began, unless that was the end. */
  let beganAt: number | undefined;
  /** The message that was last asked for, so that a slow answer about an earlier one moves nothing. */
  let wantedId: string | undefined;
  /** Patches are sent one at a time, so that they apply in the order made. */
  let lastPatch: Promise<unknown> = Promise.resolve();

  const { store, update } = createStore(emptyState(id), (signal) => {
    watched = signal;
    signal.addEventListener("abort", forget);
    // Those that were stored meanwhile come with the transcript.
    update((state) => ({ ...state, messages: state.messages.filter(({ id }) => outbox.holds(id)) }));
    void follow();
  });
  const { getState } = store;

  const outbox = new Outbox(api, getState, update, (id) => {
    onMade(id);
    update((state) => ({ ...state, id }));
    void follow();
  });

  /** Starts over at the end, or at this sequence. Resolves once that is shown, or can't be. */
  async function follow(sequence?: number) {
    const { id } = getState();
    if (!id || !watched) return;
    beganAt = sequence;
    reading?.abort();
    reading = new AbortController();
    const next = new SessionReader(api, id, getState, update, AbortSignal.any([watched, reading.signal]));
    reader = next;
    await new Promise<void>((resolve) => void next.follow(sequence, resolve).then(resolve));
  }

  async function showMessage(id: string) {
    wantedId = id;
    const isHeld = () => getState().messages.some((held) => held.id === id && held.inTranscript);
    const { message } = await api.query(operations.MessagePlace, { id });
    if (!message || message.session.id !== getState().id)
      throw new ChatError("This session has no such message. It may have been deleted.", "NOT_FOUND");
    if (message.inTranscript && wantedId === id && !isHeld()) await follow(message.sequence ?? undefined);
    return message.inTranscript;
  }

  async function showLatest() {
    wantedId = undefined;
    if (beganAt !== undefined) await follow();
  }

  function send(content: string, options: SendOptions) {
    void showLatest();
    return outbox.send(content, options);
  }

  function forget() {
    watched = reader = wantedId = undefined;
    update(({ id, draft, draftFiles, messages }) => ({ ...emptyState(id), draft, draftFiles, messages: messages.filter(isSending) }));
  }

  /** While the session can't be followed, `error` goes on saying why. */
  function setError(error: SessionState["error"]) {
    update((state) => (state.status === "ready" && state.error !== error ? { ...state, error } : state));
  }

  function reported<Value>(outcome: Promise<Value>) {
    outcome.catch((error: unknown) => setError(asChatError(error)));
    return outcome;
  }

  function action<Args extends unknown[], Value>(perform: (...args: Args) => Promise<Value>) {
    return (...args: Args) => {
      setError(undefined);
      return reported(perform(...args));
    };
  }

  async function write<Variables>(operation: Operation<unknown, Variables>, variables: NoInfer<Variables>) {
    await api.mutate(operation, variables);
  }

  return {
    ...store,
    setDraft: (draft) => update((state) => ({ ...state, draft })),
    setDraftFiles: ([...draftFiles]) => update((state) => ({ ...state, draftFiles })),
    sendDraft: action(async (options = {}) => {
      const { draft, draftFiles: files } = getState();
      if (!draft.trim() && files.length === 0) return;
      update((state) => ({ ...state, draft: "", draftFiles: [] }));
      await send(draft, { ...options, files });
    }),
    send: action((content, options = {}) => send(content, options)),
    patchState: action((patch, expectedVersion) => {
      const patched = lastPatch.then(() => {
        const { id } = getState();
        if (!id) throw new ChatError("There is no session yet. Its first message makes it.", "NOT_FOUND");
        return write(operations.PatchState, { id, patch, expectedVersion });
      });
      lastPatch = patched.catch(() => undefined);
      return patched;
    }),
    stop: action(async () => {
      const { activeRun } = getState();
      if (activeRun) await write(operations.CancelRun, { id: activeRun.id });
    }),
    cancel: action((id) => write(operations.CancelRun, { id })),
    retry: action((id) => write(operations.RetryRun, { id })),
    regenerate: action((id) => write(operations.RegenerateMessage, { id })),
    resend: action((replacesId, content) => {
      const parts = getState().messages.find(({ id }) => id === replacesId)?.parts ?? [];
      const fileIds = parts.flatMap((part) => (part.__typename === "FilePart" ? [part.file.id] : []));
      return write(operations.SendMessage, { input: { id: uuid(), replacesId, content, fileIds } });
    }),
    selectAlternative: action(async (id, index) => {
      const { message } = await api.query(operations.Alternatives, { id });
      const chosen = message?.alternatives[index];
      if (!chosen) throw new ChatError(`The message has no alternative at index ${index}.`, "NOT_FOUND");
      await write(operations.SelectMessage, { id: chosen.id });
    }),
    fork: action(async (messageId) => (await api.mutate(operations.ForkSession, { messageId })).forkSession.session.id),
    editMessage: action((id, content) => write(operations.EditMessage, { id, content })),
    deleteMessage: action((id) => write(operations.DeleteMessage, { id })),
    rate: action((id, rating, comment) => write(operations.RateMessage, { input: { id, rating, comment } })),
    resolve: action((id, answer) => write(operations.ResolveInterrupt, { input: { ...answer, id } })),
    dismiss: action((id) => write(operations.CancelInterrupt, { id })),
    renewFileUrl: action(async (id) => {
      const { node } = await api.query(operations.FileAddress, { id });
      if (node?.__typename !== "File") throw new ChatError("This file has been deleted.", "NOT_FOUND");
      return api.fileUrl(node);
    }),
    loadOlder: () => reported(reader?.loadOlder() ?? Promise.resolve()),
    loadNewer: () => reported(reader?.loadNewer() ?? Promise.resolve()),
    showMessage: action(showMessage),
    showLatest,
    readBranch: async (id) => (await api.query(operations.Branch, { id })).message?.branch ?? [],
    loadSubagent: (runId) => reported(reader?.loadSubagent(runId) ?? Promise.resolve()),
  };
}
