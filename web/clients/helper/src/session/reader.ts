import type { Api } from "../api.js";
import { ChatError } from "../errors.js";
import { keepFollowing } from "../feed.js";
import { Chat, ChatEvents, LaterMessages, OlderMessages, SubagentMessages } from "../generated.js";
import type { Update } from "../store.js";
import {
  emptyState,
  type Message,
  olderCursorOf,
  type SessionEvent,
  type SessionState,
  withEvent,
  withRead,
  withSubagent,
} from "./state.js";

const gone = () => new ChatError("There is no such session. It may have been deleted.", "NOT_FOUND");

/** Keeps a session's state current until `signal` aborts, and reads more of it on request. */
export class SessionReader {
  /** For each page that is being read, the events that have come since it was asked for. */
  private readonly overtaking = new Set<SessionEvent[]>();
  private loadingOlder: Promise<void> | undefined;

  constructor(
    private readonly api: Api,
    private readonly id: string,
    private readonly getState: () => SessionState,
    private readonly update: Update<SessionState>,
    private readonly signal: AbortSignal,
  ) {}

  follow() {
    return keepFollowing(
      this.signal,
      async () => {
        const after = await this.readNewest();
        for await (const { sessionEvents } of this.api.subscribe(ChatEvents, { id: this.id, after }, this.signal))
          await this.apply(sessionEvents);
      },
      (error) => this.update((state) => ({ ...state, status: error.code === "NOT_FOUND" ? "gone" : "failed", error })),
    );
  }

  loadOlder() {
    return (this.loadingOlder ??= this.readOlder().finally(() => (this.loadingOlder = undefined)));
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
  private async readNewest() {
    const { session } = await this.api.query(Chat, { id: this.id }, this.signal);
    if (!session) throw gone();
    const { messages, queuedMessages, pendingInterrupts, runs, eventCursor, ...summary } = session;
    this.update((state) => ({
      ...withRead(state, messages.nodes, { queuedMessages, pendingInterrupts, runs }),
      status: "ready",
      session: summary,
      olderCursor: olderCursorOf(messages),
    }));
    return eventCursor;
  }

  /** Replaces all that follows the point where two branches part, and leaves what precedes it in place. */
  private async readBranch(keptThrough: number) {
    const isKept = ({ sequence }: Message) => sequence !== null && sequence <= keptThrough;
    const { messages, olderCursor } = this.getState();
    if (olderCursor && !messages.some(isKept)) return void (await this.readNewest());

    const later: Message[] = [];
    for (;;) {
      const variables = { id: this.id, afterSequence: later.at(-1)?.sequence ?? keptThrough };
      const { session } = await this.api.query(LaterMessages, variables, this.signal);
      if (!session) throw gone();
      later.push(...session.messages.nodes);
      if (session.messages.pageInfo.hasNextPage) continue;
      return this.update((state) => withRead(state, [...state.messages.filter(isKept), ...later], session));
    }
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
