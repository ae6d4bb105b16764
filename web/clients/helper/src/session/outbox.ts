import { v4 as uuid } from "uuid";

import type { Api } from "../api.js";
import { asChatError, isPassing } from "../errors.js";
import {
  CreateSession,
  type CreateSessionInput,
  DeleteSession,
  type EnqueueMessageInput,
  SendMessage,
} from "../generated.js";
import { backoff } from "../retry.js";
import type { Update } from "../store.js";
import { isSending, type Message, type SessionState } from "./state.js";

export interface SendOptions extends Omit<EnqueueMessageInput, "id" | "sessionId" | "content" | "replacesId" | "fileIds"> {
  /** They are uploaded first, and go with the message. */
  files?: File[] | undefined;
  /** The settings of the session, if this message starts one. */
  newSession?: Omit<CreateSessionInput, "id"> | undefined;
}

interface Outgoing {
  id: string;
  /** The id of the session that `newSession` makes. */
  newSessionId: string;
  content: string;
  files: File[];
  /** Of the files that have been uploaded so far. */
  fileIds: string[];
  options: Omit<SendOptions, "files">;
}

const TRIES = 3;

/** Shows messages at once, and sends them one at a time so that they are stored in the order written. */
export class Outbox {
  private readonly waiting = new Set<Outgoing>();
  private last: Promise<void> | undefined;
  /** The message whose answer never came. Sent again, it keeps its ids, so that it can't be stored twice. */
  private unconfirmed: Outgoing | undefined;

  constructor(
    private readonly api: Api,
    private readonly getState: () => SessionState,
    private readonly update: Update<SessionState>,
    private readonly onSessionMade: (id: string) => void,
  ) {}

  send(content: string, options: SendOptions): Promise<void> {
    const message = this.outgoing(content, options);
    this.update((state) => {
      const isShown = state.messages.some(({ id }) => id === message.id);
      return isShown ? state : { ...state, messages: [...state.messages, optimistic(message)] };
    });
    this.waiting.add(message);
    // A failure passes down the chain: what was written after a message that failed is not sent without it.
    const sent = (this.last ?? Promise.resolve()).then(() => this.deliver(message));
    this.last = sent;
    return sent;
  }

  holds(messageId: string) {
    return [...this.waiting].some(({ id }) => id === messageId);
  }

  private outgoing(content: string, { files = [], ...options }: SendOptions): Outgoing {
    const earlier = this.unconfirmed;
    this.unconfirmed = undefined;
    const message = { id: uuid(), newSessionId: uuid(), content, files, fileIds: [], options };
    return earlier && isRepeat(earlier, message) ? earlier : message;
  }

  private async deliver(message: Outgoing) {
    for (let failures = 0; ; failures++) {
      try {
        await this.enqueue(message);
        break;
      } catch (thrown) {
        const error = asChatError(thrown);
        // Its event has come, so only the answer was lost.
        if (this.getState().messages.some((held) => held.id === message.id && !isSending(held))) break;
        if (isPassing(error) && failures + 1 < TRIES) {
          await backoff(failures);
          continue;
        }
        if (isPassing(error)) this.unconfirmed = message;
        this.returnToDraft();
        throw error;
      }
    }
    this.waiting.delete(message);
  }

  private async enqueue({ id, newSessionId, content, files, fileIds, options: { newSession, ...options } }: Outgoing) {
    for (const file of files.slice(fileIds.length)) fileIds.push(await this.api.upload(file));
    const post = (sessionId: string | undefined) =>
      this.api.mutate(SendMessage, { input: { ...options, id, sessionId, content, fileIds } });
    const sessionId = this.getState().id;
    if (sessionId) return void (await post(sessionId));
    // The server makes the session and its first message in one step, unless the session needs settings.
    if (!newSession) return this.onSessionMade((await post(undefined)).enqueueMessage.session.id);

    const { createSession } = await this.api.mutate(CreateSession, { input: { ...newSession, id: newSessionId } });
    try {
      await post(newSessionId);
    } catch (error) {
      if (!isPassing(asChatError(error)) && createSession.session.messageCount === 0)
        // The refusal is the error to report, even if this fails too.
        await this.api.mutate(DeleteSession, { id: newSessionId }).catch(() => undefined);
      throw error;
    }
    this.onSessionMade(newSessionId);
  }

  private returnToDraft() {
    const unsent = [...this.waiting];
    this.waiting.clear();
    this.last = undefined;
    this.update((state) => ({
      ...state,
      messages: state.messages.filter((held) => !unsent.some(({ id }) => id === held.id)),
      draft: [...unsent.map(({ content }) => content), state.draft].filter(Boolean).join("\n"),
      draftFiles: [...unsent.flatMap(({ files }) => files), ...state.draftFiles],
    }));
  }
}

function isRepeat(earlier: Outgoing, message: Outgoing) {
  const summary = ({ content, files, options }: Outgoing) => JSON.stringify([content, files.length, options]);
  return summary(earlier) === summary(message) && earlier.files.every((file, index) => file === message.files[index]);
}

function optimistic({ id, content, options }: Outgoing): Message {
  return {
    id,
    role: "USER",
    state: "SENDING",
    sequence: null,
    revision: -1,
    content,
    parts: [{ __typename: "TextPart", id, text: content }],
    inTranscript: false,
    fromStaff: false,
    author: null,
    sender: options.sender ?? null,
    alternativeIndex: 0,
    alternativeCount: 1,
    metadata: options.metadata ?? {},
    modelContext: options.modelContext ?? null,
    createdAt: new Date().toISOString(),
    finishReason: null,
    citations: [],
    feedback: null,
    staffFeedback: null,
    agent: null,
    run: null,
  };
}
