/** Unit tests of a session's reducer and outbox. They need no server. */
import assert from "node:assert/strict";
import { test } from "node:test";
import type { Api } from "../helper/src/api";
import { ChatError } from "../helper/src/errors";
import type { SessionWorkFragment, TranscriptPageFragment } from "../helper/src/generated";
import { Outbox } from "../helper/src/session/outbox";
import { pendingCallsOf } from "../helper/src/session/progress";
import {
  emptyState,
  type Message,
  type SessionEvent,
  type SessionState,
  withEvent,
  withNewer,
  withRead,
} from "../helper/src/session/state";

const text = (id: string, text: string) => ({ __typename: "TextPart", id, text });
const run = (id: string, status: string, rest = {}) => ({ id, status, kind: "TURN", startedAt: null, ...rest });

function message(id: string, sequence: number | null, rest = {}) {
  const stored = { id, sequence, state: "COMPLETE", inTranscript: sequence !== null, revision: 1, run: null };
  return { ...stored, content: id, parts: [text(`${id}.0`, id)], ...rest } as unknown as Message;
}

const queued = (id: string, rest = {}) => message(id, null, { state: "QUEUED", ...rest });
const sending = (id: string) => message(id, null, { state: "SENDING", revision: -1 });
const event = (__typename: string, fields: object) => ({ __typename, ...fields }) as unknown as SessionEvent;
const changed = (message: Message) => event("MessageChanged", { message });
const runChanged = (...fields: Parameters<typeof run>) => event("RunChanged", { run: run(...fields) });
const delta = (id: string, revision: number, text: string) =>
  event("MessageDelta", { messageId: id, partId: `${id}.0`, revision, text });
const showing = (...messages: Message[]): SessionState => ({ ...emptyState("session"), messages });
const after = (state: SessionState, ...events: SessionEvent[]) => events.reduce(withEvent, state);
const contents = ({ messages }: SessionState) => messages.map(({ content }) => content);

void test("the transcript is in order, before the queued messages and those being sent", () => {
  const events = [queued("q1"), message("c", 3), queued("q2"), message("a", 1), message("b", 2)].map(changed);
  assert.deepEqual(contents(after(showing(sending("s")), ...events)), ["a", "b", "c", "q1", "q2", "s"]);
});

void test("an edited message keeps its place in the queue, and joins the transcript when its turn comes", () => {
  const state = after(showing(message("a", 1), queued("q1"), queued("q2")), changed(queued("q1", { content: "new" })));
  assert.deepEqual(contents(state), ["a", "new", "q2"]);
  assert.deepEqual(contents(after(state, changed(message("q2", 2)))), ["a", "q2", "new"]);
});

void test("events that are applied twice change nothing, and leave the earlier state alone", () => {
  const start = showing();
  const events = [
    changed(message("a", 1)),
    delta("a", 2, "b"),
    event("PartChanged", { messageId: "a", revision: 3, part: text("a.1", "c") }),
    runChanged("r", "RUNNING"),
  ];
  const once = after(start, ...events);
  assert.deepEqual(contents(once), ["abc"]);
  assert.deepEqual(after(once, ...events), once);
  assert.deepEqual(start, showing());
});

void test("a delta or a part that skips a revision is not applied", () => {
  const part = event("PartChanged", { messageId: "a", revision: 3, part: text("a.1", "c") });
  assert.deepEqual(contents(after(showing(message("a", 1)), delta("a", 3, "b"), part)), ["a"]);
});

void test("a message goes when it is deleted or leaves the transcript", () => {
  const events = [event("MessageDeleted", { messageId: "a" }), changed(message("b", 2, { inTranscript: false }))];
  assert.deepEqual(contents(after(showing(message("a", 1), message("b", 2), message("c", 3)), ...events)), ["c"]);
});

void test("a message outside the loaded pages comes only with its page", () => {
  const middle = { ...showing(message("e", 5), queued("q")), olderCursor: "older", newerCursor: "newer" };
  const state = after(middle, changed(message("a", 1)), changed(message("i", 9)));
  assert.deepEqual(contents(state), ["e", "q"]);
  const page = { nodes: [message("f", 6)], pageInfo: { hasNextPage: false } } as unknown as TranscriptPageFragment;
  assert.deepEqual(contents(after(withNewer(state, page), changed(message("g", 7)))), ["e", "f", "g", "q"]);
});

void test("a read keeps the messages being sent that it does not hold", () => {
  const work = { queuedMessages: [queued("s2")], pendingInterrupts: [], runs: { nodes: [] } };
  const before = showing(message("old", 1), sending("s1"), sending("s2"), sending("s3"));
  const { messages } = withRead(before, [message("s1", 1)], work as unknown as SessionWorkFragment);
  assert.deepEqual(messages, [message("s1", 1), queued("s2"), sending("s3")]);
});

void test("the active run is the one that has started, or else the next in line", () => {
  const state = after(showing(), runChanged("next", "QUEUED"), runChanged("first", "RUNNING", { startedAt: "then" }));
  assert.equal(state.activeRun?.id, "first");
  assert.equal(after(state, runChanged("first", "FAILED")).activeRun?.id, "next");
  assert.equal(after(state, runChanged("first", "FAILED"), runChanged("next", "ABORTED")).activeRun, undefined);
});

void test("a subagent's messages and run stay out of the session's own", () => {
  const subagent = (status: string) => run("sub", status, { kind: "SUBAGENT" });
  const call = (status: string) => ({ __typename: "ToolCallPart", id: "call", subrun: subagent(status) });
  const state = after(
    showing(message("a", 1, { parts: [call("RUNNING")] })),
    changed(message("inner", null, { run: subagent("RUNNING") })),
    delta("inner", 2, "!"),
    event("RunChanged", { run: subagent("COMPLETED") }),
  );
  assert.deepEqual([contents(state), state.runs], [["a"], []]);
  assert.equal(state.subagentMessages.sub?.[0]?.content, "inner!");
  assert.deepEqual(state.messages[0]?.parts, [call("COMPLETED")]);
});

void test("a pending call is listed with its run until it ends", () => {
  const call = (status: string) => ({ __typename: "ToolCallPart", id: "call", status, progress: 0.5 });
  const state = showing(message("a", 1, { run: run("r", "COMPLETED"), parts: [call("PENDING")] }));
  assert.deepEqual(pendingCallsOf(state), [{ ...call("PENDING"), runId: "r" }]);
  const ended = event("PartChanged", { messageId: "a", revision: 2, part: call("SUCCEEDED") });
  assert.deepEqual(pendingCallsOf(after(state, ended)), []);
});

void test("only pending interrupts are kept", () => {
  const interrupt = (id: string, status: string) => event("InterruptChanged", { interrupt: { id, status } });
  const state = after(showing(), interrupt("a", "PENDING"), interrupt("b", "PENDING"), interrupt("a", "RESOLVED"));
  assert.deepEqual(state.interrupts, [{ id: "b", status: "PENDING" }]);
});

void test("a call's arguments grow in order, until it is stored or its run gives it up", () => {
  const piece = (number: number, text: string) =>
    event("ArgumentsDelta", { partId: "call", runId: "r", name: "find", number, text });
  const state = after(showing(), piece(0, "{"), piece(0, "{"), piece(2, "?"), piece(1, "}"), runChanged("r", "RUNNING"));
  assert.equal(state.writtenCalls[0]?.text, "{}");
  for (const end of [
    event("PartChanged", { messageId: "a", revision: 2, part: { id: "call" } }),
    changed(message("a", 1, { parts: [{ id: "call" }] })),
    runChanged("r", "ABORTED"),
    runChanged("r", "RUNNING", { nextAttemptAt: "soon" }),
  ])
    assert.deepEqual(after(state, end).writtenCalls, []);
});

void test("an unknown kind of event changes nothing", () => {
  const state = showing(message("a", 1));
  assert.equal(after(state, event("NewKindOfEvent", {})), state);
});

interface Input {
  id: string;
  sessionId?: string;
  content?: string;
  fileIds?: string[];
}

/** An outbox whose requests are recorded. `answer` may delay one, or throw to fail it. */
function outboxOf(sessionId: string | undefined, answer: (name: string, input: Input) => unknown = () => undefined) {
  const seen = { state: emptyState(sessionId), names: [] as string[], inputs: [] as Input[] };
  async function request(name: string, input: Input) {
    seen.names.push(name);
    seen.inputs.push(input);
    await answer(name, input);
  }
  const api = {
    upload: (file: File) => request("upload", { id: file.name }).then(() => file.name),
    async mutate({ operationName }: { operationName: string }, variables: Input & { input?: Input }) {
      await request(operationName, structuredClone(variables.input ?? variables));
      return { enqueueMessage: { session: { id: "made" } }, createSession: { session: { messageCount: 0 } } };
    },
  };
  const update = (change: (state: SessionState) => SessionState) => void (seen.state = change(seen.state));
  const onSessionMade = (id: string) => update((state) => ({ ...state, id }));
  return { outbox: new Outbox(api as unknown as Api, () => seen.state, update, onSessionMade), seen };
}

function fail(code: string): never {
  throw new ChatError(code, code);
}

void test("messages show at once, and go one at a time into the session that the first makes", async () => {
  let release = () => {};
  const held = new Promise<void>((resolve) => (release = resolve));
  const { outbox, seen } = outboxOf(undefined, () => held);
  const sent = [outbox.send("one", {}), outbox.send("two", {})];
  assert.deepEqual(contents(seen.state), ["one", "two"]);
  await new Promise(setImmediate);
  assert.equal(seen.inputs.length, 1);
  assert.ok(seen.state.messages.every(({ id }) => outbox.holds(id)));
  release();
  await Promise.all(sent);
  assert.deepEqual(
    seen.inputs.map(({ id, sessionId }) => [id, sessionId, outbox.holds(id)]),
    seen.state.messages.map(({ id }, index) => [id, [undefined, "made"][index], false]),
  );
});

void test("a refused message goes back to the draft, with its files and what was written after it", async () => {
  const { outbox, seen } = outboxOf("session", (_, { content }) => content === "bad" && fail("BAD_REQUEST"));
  const files = [new File([], "a.txt")];
  seen.state = { ...seen.state, draft: "typing" };
  const sent = [outbox.send("bad", { files }), outbox.send("next", {})];
  await Promise.all(sent.map((each) => assert.rejects(each, { code: "BAD_REQUEST" })));
  assert.deepEqual([contents(seen.state), seen.state.draft, seen.state.draftFiles], [[], "bad\nnext\ntyping", files]);
  assert.deepEqual(seen.names, ["upload", "SendMessage"]);
  await outbox.send("good", {});
  assert.equal(seen.inputs.at(-1)?.content, "good");
});

for (const [again, isSame] of [
  ["one", true],
  ["another", false],
] as const) {
  void test(`after three tries without an answer, "${again}" ${isSame ? "keeps the" : "gets a new"} id`, async () => {
    let failures = 3;
    const { outbox, seen } = outboxOf("session", (name) => name === "SendMessage" && failures-- > 0 && fail("NETWORK"));
    const files = [new File([], "a.txt")];
    await assert.rejects(outbox.send("one", { files }), { code: "NETWORK" });
    assert.deepEqual(seen.names, ["upload", "SendMessage", "SendMessage", "SendMessage"]);
    assert.deepEqual(seen.inputs[3], seen.inputs[1]);
    await outbox.send(again, { files });
    assert.equal(seen.inputs.at(-1)?.id === seen.inputs[1]?.id, isSame);
    assert.deepEqual(seen.inputs.at(-1)?.fileIds, ["a.txt"]);
  });
}

void test("a message whose event came is not sent again when its answer is lost", async () => {
  const { outbox, seen } = outboxOf("session", (_, { id }) => {
    seen.state = after(seen.state, changed(message(id, 1, { content: "one" })));
    fail("NETWORK");
  });
  await outbox.send("one", {});
  assert.deepEqual([seen.names, contents(seen.state), seen.state.draft], [["SendMessage"], ["one"], ""]);
});

void test("a session that was made for a refused message is deleted", async () => {
  const { outbox, seen } = outboxOf(undefined, (name) => name === "SendMessage" && fail("BAD_REQUEST"));
  await assert.rejects(outbox.send("one", { newSession: { title: "Mine" } }), { code: "BAD_REQUEST" });
  assert.deepEqual(seen.names, ["CreateSession", "SendMessage", "DeleteSession"]);
  assert.deepEqual([seen.inputs[2]?.id, seen.state.id], [seen.inputs[0]?.id, undefined]);
});
