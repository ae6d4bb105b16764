import type {
  ChatInterruptFragment,
  ChatMessageFragment,
  ChatQuery,
  ChatRunFragment,
  TranscriptPageFragment,
} from "@/api/generated";

export interface Entry {
  id: string;
  sequence: number;
}

/**
 * What stands where in a chat. The messages themselves are in Apollo's cache, where each row watches its own,
 * so a token costs the same however long the transcript is.
 */
export interface ChatState {
  phase: "loading" | "ready" | "gone";
  error?: unknown;
  entries: Entry[];
  olderCursor: string | null;
  /** The last change to `entries` added older ones. */
  prepended: boolean;
  queuedIds: string[];
  /** Sent from here, and not yet seen coming back. */
  sending: { id: string; content: string }[];
  runs: ChatRunFragment[];
  interrupts: ChatInterruptFragment[];
  messageIdsBySubrun: Partial<Record<string, string[]>>;
}

export type ChatAction =
  | { type: "read"; session: NonNullable<ChatQuery["session"]>; keepOlder: boolean }
  | { type: "older"; before: string; page: TranscriptPageFragment }
  | { type: "subrun"; runId: string; messageIds: string[] }
  | { type: "sending"; id: string; content: string }
  | { type: "unsent"; id: string }
  | { type: "message"; message: ChatMessageFragment }
  | { type: "removed"; id: string }
  | { type: "run"; run: ChatRunFragment }
  | { type: "interrupt"; interrupt: ChatInterruptFragment }
  | { type: "gone" }
  | { type: "failed"; error: unknown };

export const initialState: ChatState = {
  phase: "loading",
  entries: [],
  olderCursor: null,
  prepended: false,
  queuedIds: [],
  sending: [],
  runs: [],
  interrupts: [],
  messageIdsBySubrun: {},
};

export function reduce(state: ChatState, action: ChatAction): ChatState {
  switch (action.type) {
    case "read":
      return withRead(state, action.session, action.keepOlder);
    case "older": {
      if (action.before !== state.olderCursor) return state;
      const entries = [...action.page.nodes.map(entryOf), ...state.entries];
      return { ...state, entries, olderCursor: olderCursorOf(action.page), prepended: true };
    }
    case "subrun":
      return withSubrun(state, action.runId, (held) => [...action.messageIds, ...held]);
    case "sending":
      if (state.queuedIds.includes(action.id) || state.entries.some(({ id }) => id === action.id)) return state;
      return { ...state, sending: upsert(state.sending, { id: action.id, content: action.content }) };
    case "unsent":
      return { ...state, sending: state.sending.filter(({ id }) => id !== action.id) };
    case "message":
      return withMessage(state, action.message);
    case "removed":
      return without(state, action.id);
    case "run":
      return action.run.kind === "SUBAGENT" ? state : { ...state, runs: upsert(state.runs, action.run) };
    case "interrupt":
      return { ...state, interrupts: upsert(state.interrupts, action.interrupt).filter((i) => i.status === "PENDING") };
    case "gone":
      return { ...state, phase: "gone" };
    case "failed":
      return { ...state, error: action.error };
  }
}

const entryOf = ({ id, sequence }: ChatMessageFragment): Entry => ({ id, sequence: sequence ?? 0 });

const olderCursorOf = ({ pageInfo }: TranscriptPageFragment) =>
  pageInfo.hasPreviousPage ? pageInfo.startCursor : null;

function upsert<Item extends { id: string }>(items: Item[], item: Item): Item[] {
  const index = items.findIndex(({ id }) => id === item.id);
  return index < 0 ? [...items, item] : items.with(index, item);
}

function withRead(state: ChatState, session: NonNullable<ChatQuery["session"]>, keepOlder: boolean): ChatState {
  const newest = session.messages.nodes.map(entryOf);
  // Two branches that share a message share all before it, so the older pages held are still right.
  const joint = keepOlder ? state.entries.findIndex(({ id }) => id === newest[0]?.id) : -1;
  const queuedIds = session.queuedMessages.map(({ id }) => id);
  const stored = new Set([...queuedIds, ...newest.map(({ id }) => id)]);
  return {
    ...state,
    phase: "ready",
    entries: joint > 0 ? [...state.entries.slice(0, joint), ...newest] : newest,
    olderCursor: joint > 0 ? state.olderCursor : olderCursorOf(session.messages),
    prepended: false,
    queuedIds,
    sending: state.sending.filter(({ id }) => !stored.has(id)),
    runs: session.runs.nodes,
    interrupts: session.pendingInterrupts,
  };
}

function withSubrun(state: ChatState, runId: string, change: (held: string[]) => string[]): ChatState {
  const messageIds = [...new Set(change(state.messageIdsBySubrun[runId] ?? []))];
  return { ...state, messageIdsBySubrun: { ...state.messageIdsBySubrun, [runId]: messageIds } };
}

function without(state: ChatState, id: string): ChatState {
  return {
    ...state,
    entries: state.entries.filter((entry) => entry.id !== id),
    prepended: false,
    queuedIds: state.queuedIds.filter((other) => other !== id),
    sending: state.sending.filter((message) => message.id !== id),
  };
}

function withMessage(state: ChatState, message: ChatMessageFragment): ChatState {
  if (message.run?.kind === "SUBAGENT") return withSubrun(state, message.run.id, (held) => [...held, message.id]);
  const rest = without(state, message.id);
  if (message.state === "QUEUED") return { ...rest, queuedIds: [...new Set([...state.queuedIds, message.id])] };
  if (!message.inTranscript) return rest;

  const entry = entryOf(message);
  const onUnreadPage = state.olderCursor !== null && entry.sequence < (state.entries[0]?.sequence ?? 0);
  if (onUnreadPage) return rest;
  const index = rest.entries.findLastIndex(({ sequence }) => sequence < entry.sequence) + 1;
  return { ...rest, entries: rest.entries.toSpliced(index, 0, entry) };
}
