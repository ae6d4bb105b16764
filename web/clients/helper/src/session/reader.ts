import type { Api } from "../api.js";
import { ChatError } from "../errors.js";
import { keepFollowing } from "../feed.js";
import { Chat, ChatEvents, LaterMessages, NewerMessages, OlderMessages, SubagentMessages } from "../generated.js";
import type { Update } from "../store.js";
import {
  emptyState,
  lastSequenceOf,
  type Message,
  newerCursorOf,
  olderCursorOf,
  type SessionEvent,
  type SessionState,
  withEvent,
  withNewer,
  withRead,
  withSubagent,
} from "./state.js";

const gone = () => new ChatError("There is no such session. It may have been deleted.", "NOT_FOUND");

/** Keeps a session's state current until `signal` aborts, and reads more of it on request. */
export class SessionReader {
  /** For each page that is being read, the events that have come since it was asked for. */
  private readonly overtaking = new Set<SessionEvent[]>();
  private loadingOlder: Promise<void> | undefined;
  private loadingNewer: Promise<void> | undefined;
  /** Counts the reads that replaced messages. A page that was asked for before one may be of another branch. */
  private replacements = 0;

  constructor(
    private readonly api: Api,
    private readonly id: string,
    private readonly getState: () => SessionState,
    private readonly update: Update<SessionState>,
    private readonly signal: AbortSignal,
  ) {}

  /** Begins at the transcript's end, or at the message with this sequence. `onRead` is called once that is shown. */
  follow(sequence: number | undefined, onRead: () => void) {
    let isFirst = true;
    return keepFollowing(
      this.signal,
      async () => {
        const after = await this.read(isFirst || this.getState().newerCursor ? sequence : undefined);
        isFirst = false;
        onRead();
        for await (const { sessionEvents } of this.api.subscribe(ChatEvents, { id: this.id, after }, this.signal))
          await this.apply(sessionEvents);
      },
      (error) => this.update((state) => ({ ...state, status: error.code === "NOT_FOUND" ? "gone" : "failed", error })),
    );
  }

  loadOlder() {
    return (this.loadingOlder ??= this.readOlder().finally(() => (this.loadingOlder = undefined)));
  }

  loadNewer() {
    return (this.loadingNewer ??= this.readNewer().finally(() => (this.loadingNewer = undefined)));
  }

  loadSubagent(runId: string) {
    return this.readBesideEvents(this.api.query(SubagentMessages, { id: runId }, this.signal), ({ run }, events) => {
      const read = run?.messages.nodes ?? [];
      this.update((state) => {
        const current = events.reduce(withEvent, withSubagent(state, runId, read));
        return withSubagent(state, runId, current.subagentMessages[runId] ?? read);
      });
    });
  }

  private async apply(event: SessionEvent) {
    if (event.__typename === "SessionDeleted") throw gone();
    if (event.__typename === "TranscriptChanged") return this.readBranch(event.keptThroughSequence);
    for (const events of this.overtaking) events.push(event);
    this.update((state) => withEvent(state, event));
  }

  /** Returns the cursor that the read is current to. */
  private async read(sequence?: number) {
    const { session } = await this.api.query(Chat, { id: this.id }, this.signal);
    if (!session) throw gone();
    const { messages: newest, queuedMessages, pendingInterrupts, runs, eventCursor, ...summary } = session;
    const isEarlier = sequence !== undefined && sequence < (newest.nodes[0]?.sequence ?? 0);
    const around = isEarlier ? await this.readAround(sequence) : undefined;
    const { nodes, ...cursors } = around ?? {
      nodes: newest.nodes,
      olderCursor: olderCursorOf(newest),
      newerCursor: undefined,
    };
    // The later read may have found a queued message in the transcript.
    const queued = queuedMessages.filter((message) => !nodes.some(({ id }) => id === message.id));
    this.replacements++;
    this.update((state) => ({
      ...withRead(state, nodes, { queuedMessages: queued, pendingInterrupts, runs }),
      ...cursors,
      status: "ready",
      session: summary,
    }));
    return eventCursor;
  }

  /** A page from this sequence on, and the page before it. */
  private async readAround(sequence: number) {
    const { messages: later } = await this.readLater(sequence - 1);
    const before = later.pageInfo.startCursor;
    if (!before) return undefined;
    const { session } = await this.api.query(OlderMessages, { id: this.id, before }, this.signal);
    if (!session) throw gone();
    return {
      nodes: [...session.messages.nodes, ...later.nodes],
      olderCursor: olderCursorOf(session.messages),
      newerCursor: newerCursorOf(later),
    };
  }

  private async readLater(afterSequence: number) {
    const { session } = await this.api.query(LaterMessages, { id: this.id, afterSequence }, this.signal);
    if (!session) throw gone();
    return session;
  }

  /** Replaces all that follows the point where two branches part, and leaves what precedes it in place. */
  private async readBranch(partsAfter: number) {
    const held = this.getState();
    const keptThrough = held.newerCursor ? Math.min(partsAfter, lastSequenceOf(held)) : partsAfter;
    const isKept = ({ sequence }: Message) => sequence !== null && sequence <= keptThrough;
    if (held.olderCursor && !held.messages.some(isKept)) return void (await this.read());

    const later: Message[] = [];
    for (;;) {
      const session = await this.readLater(later.at(-1)?.sequence ?? keptThrough);
      later.push(...session.messages.nodes);
      const newerCursor = newerCursorOf(session.messages);
      // Whoever had the end loaded keeps it.
      if (newerCursor && !held.newerCursor) continue;
      this.replacements++;
      return this.update((state) => ({
        ...withRead(state, [...state.messages.filter(isKept), ...later], session),
        newerCursor,
      }));
    }
  }

  private async readNewer() {
    const { replacements } = this;
    const after = this.getState().newerCursor;
    if (!after) return;
    const page = this.api.query(NewerMessages, { id: this.id, after }, this.signal);
    await this.readBesideEvents(page, ({ session }, events) => {
      if (session && this.replacements === replacements)
        this.update((state) => events.reduce(withEvent, withNewer(state, session.messages)));
    });
  }

  private async readOlder() {
    const before = this.getState().olderCursor;
    if (!before) return;
    const page = this.api.query(OlderMessages, { id: this.id, before }, this.signal);
    await this.readBesideEvents(page, ({ session }, events) => {
      if (!session || this.getState().olderCursor !== before) return;
      const read = new Set(session.messages.nodes.map(({ id }) => id));
      const current = events.reduce(withEvent, { ...emptyState(this.id), messages: session.messages.nodes });
      const older = current.messages.filter(({ id }) => read.has(id));
      const olderCursor = olderCursorOf(session.messages);
      this.update((state) => ({ ...state, messages: [...older, ...state.messages], olderCursor }));
    });
  }

  /** What was read may be older than the events that came meanwhile, so `show` gets those too, to apply to it. */
  private async readBesideEvents<Data>(read: Promise<Data>, show: (data: Data, events: SessionEvent[]) => void) {
    const events: SessionEvent[] = [];
    this.overtaking.add(events);
    try {
      show(await read, events);
    } catch (error) {
      if (!this.signal.aborted) throw error;
    } finally {
      this.overtaking.delete(events);
    }
  }
}
