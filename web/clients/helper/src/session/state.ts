import { applyDelta } from "../deltas.js";
import type { ChatError } from "../errors.js";
import type * as Generated from "../generated.js";

export type Session = Generated.SessionSummaryFragment;
export type Run = Generated.ChatRunFragment;
export type Part = Generated.ChatPartFragment;
export type Interrupt = Generated.ChatInterruptFragment;
export type SessionEvent = Generated.ChatEventsSubscription["sessionEvents"];

export interface Message extends Omit<Generated.ChatMessageFragment, "state"> {
  /** `SENDING` until the server has it. The id stays the same. */
  state: Generated.MessageState | "SENDING";
}

/** A tool call that the model is still writing. It becomes the part with this id, unless the run gives it up. */
export interface WrittenCall {
  id: string;
  runId: string;
  name: string;
  /** The JSON text of its arguments so far. */
  text: string;
  /** How many deltas that holds. */
  deltas: number;
}

export interface SessionState {
  /** Undefined until the first message has made the session. */
  id: string | undefined;
  /** `gone`: there is no such session, or it was deleted. `failed`: it can't be followed, and `error` says why. */
  status: "loading" | "ready" | "gone" | "failed";
  /** Why following, or the latest action, failed. */
  error: ChatError | undefined;
  session: Session | undefined;
  /** The loaded stretch of the transcript, then the `QUEUED` messages, then those that are `SENDING`. */
  messages: Message[];
  /** Set while there are older messages to load. */
  olderCursor: string | undefined;
  /** Set while the loaded stretch stops short of the end, as after `showMessage`. */
  newerCursor: string | undefined;
  /** The latest turns and hand-offs, oldest first. */
  runs: Run[];
  /** The run that is working, waiting for an answer, or next in line. */
  activeRun: Run | undefined;
  /** The approvals, questions and client-side tools that wait for an answer. */
  interrupts: Interrupt[];
  /** By the id of a subagent's run: what was said there while watching, and all of it after `loadSubagent`. */
  subagentMessages: Partial<Record<string, Message[]>>;
  /** The calls that the model began while watching, and has not finished. */
  writtenCalls: WrittenCall[];
  /** What is typed and not sent. Messages that could not be sent come back here. */
  draft: string;
  /** The files that go with the draft. */
  draftFiles: File[];
}

export const emptyState = (id: string | undefined): SessionState => ({
  id,
  status: id ? "loading" : "ready",
  error: undefined,
  session: undefined,
  messages: [],
  olderCursor: undefined,
  newerCursor: undefined,
  runs: [],
  activeRun: undefined,
  interrupts: [],
  subagentMessages: {},
  writtenCalls: [],
  draft: "",
  draftFiles: [],
});

export const isSending = ({ state }: Message) => state === "SENDING";

export const isUnfinished = ({ status }: Pick<Run, "status">) =>
  status === "QUEUED" || status === "RUNNING" || status === "INTERRUPTED";

export const olderCursorOf = ({ pageInfo }: Generated.TranscriptPageFragment) =>
  (pageInfo.hasPreviousPage && pageInfo.startCursor) || undefined;

export const newerCursorOf = ({ pageInfo }: Generated.TranscriptPageFragment) =>
  (pageInfo.hasNextPage && pageInfo.endCursor) || undefined;

export const lastSequenceOf = ({ messages }: SessionState) =>
  messages.findLast(({ inTranscript }) => inTranscript)?.sequence ?? 0;

/** The state with the page that follows the loaded stretch. */
export function withNewer(state: SessionState, page: Generated.TranscriptPageFragment): SessionState {
  const others = state.messages.filter((held) => !page.nodes.some(({ id }) => id === held.id));
  const end = others.findLastIndex(({ inTranscript }) => inTranscript) + 1;
  return { ...state, messages: others.toSpliced(end, 0, ...page.nodes), newerCursor: newerCursorOf(page) };
}

/** The state with a newly read transcript, queue, runs and interrupts. */
export function withRead(
  state: SessionState,
  transcript: Message[],
  work: Generated.SessionWorkFragment,
): SessionState {
  const stored = [...transcript, ...work.queuedMessages];
  const sending = state.messages.filter((own) => isSending(own) && !stored.some(({ id }) => id === own.id));
  const messages = [...stored, ...sending];
  return withRuns({ ...state, messages, interrupts: work.pendingInterrupts, writtenCalls: [] }, work.runs.nodes);
}

/** Applying an event again, or after a read that already showed it, does no harm. */
export function withEvent(state: SessionState, event: SessionEvent): SessionState {
  const writtenCalls = writtenCallsAfter(state.writtenCalls, event);
  return withStoredChange(writtenCalls === state.writtenCalls ? state : { ...state, writtenCalls }, event);
}

function writtenCallsAfter(calls: WrittenCall[], event: SessionEvent): WrittenCall[] {
  const without = (isOver: (call: WrittenCall) => boolean) =>
    calls.some(isOver) ? calls.filter((call) => !isOver(call)) : calls;
  switch (event.__typename) {
    case "ArgumentsDelta": {
      const { partId: id, runId, name, number, text } = event;
      const held = calls.find((call) => call.id === id) ?? { id, runId, name, text: "", deltas: 0 };
      return number === held.deltas ? upsert(calls, { ...held, text: held.text + text, deltas: number + 1 }) : calls;
    }
    case "PartChanged":
      return without(({ id }) => id === event.part.id);
    case "MessageChanged":
      return without(({ id }) => event.message.parts.some((part) => part.id === id));
    case "RunChanged":
      return without(({ runId }) => runId === event.run.id && (event.run.status !== "RUNNING" || !!event.run.nextAttemptAt));
    default:
      return calls;
  }
}

function withStoredChange(state: SessionState, event: SessionEvent): SessionState {
  switch (event.__typename) {
    case "MessageDelta":
      return mapMessages(state, (held) => (held.id === event.messageId ? applyDelta(held, event) : held));
    case "PartChanged":
      return mapMessages(state, (held) => (held.id === event.messageId ? withPart(held, event) : held));
    case "MessageChanged":
      return withMessage(state, event.message);
    case "MessageDeleted":
      return mapLists(state, (held) => held.filter(({ id }) => id !== event.messageId));
    case "RunChanged": {
      const next = mapMessages(state, (held) => withRunInside(held, event.run));
      return event.run.kind === "SUBAGENT" ? next : withRuns(next, upsert(state.runs, event.run));
    }
    case "InterruptChanged": {
      const interrupts = upsert(state.interrupts, event.interrupt).filter(({ status }) => status === "PENDING");
      return { ...state, interrupts };
    }
    case "SessionChanged":
      return { ...state, session: event.session };
    default: // Also the kinds of event that a newer server adds.
      return state;
  }
}

function withRuns(state: SessionState, runs: Run[]): SessionState {
  const unfinished = runs.filter(isUnfinished);
  return { ...state, runs, activeRun: unfinished.find((run) => run.startedAt) ?? unfinished[0] };
}

/** Like a delta, it applies only to the revision before it. */
function withPart(message: Message, { revision, part }: { revision: number; part: Part }): Message {
  if (revision !== message.revision + 1) return message;
  const parts = upsert(message.parts, part);
  const content = parts.map((each) => (each.__typename === "TextPart" ? each.text : "")).join("");
  return { ...message, revision, parts, content };
}

/** A read can be ahead of the events, so a message never goes back to an earlier revision. */
function newer(held: Message | undefined, message: Message) {
  return held && held.revision > message.revision ? held : message;
}

function withMessage(state: SessionState, changed: Message): SessionState {
  const isSame = ({ id }: Message) => id === changed.id;
  if (changed.run?.kind === "SUBAGENT") {
    const held = state.subagentMessages[changed.run.id] ?? [];
    return withSubagent(state, changed.run.id, upsert(held, newer(held.find(isSame), changed)));
  }

  const held = state.messages.findLast(isSame);
  const message = newer(held, changed);
  const others = state.messages.filter((other) => other !== held);
  const after = (precedes: (other: Message) => boolean) =>
    others.toSpliced(others.findLastIndex(precedes) + 1, 0, message);
  if (message.state === "QUEUED") {
    const messages = held?.state === "QUEUED" ? upsert(state.messages, message) : after((other) => !isSending(other));
    return { ...state, messages };
  }

  const sequence = message.sequence ?? 0;
  // One from outside the loaded pages would leave a gap. It comes with its own page.
  const isLoaded =
    (!state.olderCursor || sequence >= (state.messages[0]?.sequence ?? 0)) &&
    (!state.newerCursor || sequence <= lastSequenceOf(state));
  if (!message.inTranscript || !isLoaded) return { ...state, messages: others };
  return { ...state, messages: after((other) => other.sequence !== null && other.sequence < sequence) };
}

export function withSubagent(state: SessionState, runId: string, messages: Message[]): SessionState {
  return { ...state, subagentMessages: { ...state.subagentMessages, [runId]: messages } };
}

/** A message holds copies of its own run and of its subagents' runs. */
function withRunInside(message: Message, run: Run): Message {
  const parts = mapKeeping(message.parts, (part) => {
    if (part.__typename === "SubagentPart" && part.run.id === run.id) return { ...part, run };
    if (part.__typename === "ToolCallPart" && part.subrun?.id === run.id) return { ...part, subrun: run };
    return part;
  });
  if (message.run?.id === run.id) return { ...message, parts, run };
  return parts === message.parts ? message : { ...message, parts };
}

function mapMessages(state: SessionState, change: (message: Message) => Message) {
  return mapLists(state, (held) => mapKeeping(held, change));
}

function mapLists(state: SessionState, change: (messages: Message[]) => Message[]): SessionState {
  let next = { ...state, messages: change(state.messages) };
  for (const [runId, held = []] of Object.entries(state.subagentMessages)) {
    const changed = change(held);
    if (changed !== held) next = withSubagent(next, runId, changed);
  }
  return next;
}

/** Like `map`, but returns the same array if no item changed, so that views can skip it. */
function mapKeeping<Item>(items: Item[], change: (item: Item) => Item): Item[] {
  const changed = items.map(change);
  return changed.some((item, index) => item !== items[index]) ? changed : items;
}

function upsert<Item extends { id: string }>(items: Item[], item: Item): Item[] {
  const index = items.findIndex(({ id }) => id === item.id);
  return index < 0 ? [...items, item] : items.with(index, item);
}
