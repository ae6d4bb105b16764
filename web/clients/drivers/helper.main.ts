import assert from "node:assert/strict";
import { test } from "node:test";
import { applyDelta, createChatClient, type GraphQLRequest, resumable, signInOf, type Sink } from "gql-server-client";
import { WebSocket } from "ws";
import { subscriptionField } from "../helper/src/root-field";
import type { Result } from "../helper/src/transport";

const message = {
  revision: 4,
  content: "onetwo",
  parts: [
    { __typename: "ReasoningPart", id: "thought", text: "hm" },
    { __typename: "TextPart", id: "first", text: "one" },
    { __typename: "CommandPart", id: "command", output: "$" },
    { __typename: "TextPart", id: "last", text: "two" },
    { __typename: "NewKindOfPart", id: "unknown" },
  ],
};

for (const [partId, content, texts] of [
  ["thought", "onetwo", "hm! one $ two -"],
  ["first", "one!two", "hm one! $ two -"],
  ["command", "onetwo", "hm one $! two -"],
  ["last", "onetwo!", "hm one $ two! -"],
  ["unknown", "onetwo", "hm one $ two -"],
] as const) {
  void test(`the next revision is appended to the part "${partId}"`, () => {
    const before = structuredClone(message);
    const next = applyDelta(message, { revision: 5, partId, text: "!" });
    assert.equal(next.parts.map((part) => part.text ?? part.output ?? "-").join(" "), texts);
    assert.deepEqual([next.revision, next.content], [5, content]);
    assert.deepEqual(message, before);
  });
}

void test("a delta that is old, early, or for a missing part changes nothing", () => {
  for (const revision of [3, 4, 6]) assert.equal(applyDelta(message, { revision, partId: "last", text: "!" }), message);
  assert.equal(applyDelta(message, { revision: 5, partId: "missing", text: "!" }), message);
});

const FIELD = "events: sessionEvents(sessionId: $id, after: $from) { cursor }";
for (const query of [
  `subscription S { ${FIELD} }`,
  `\ufeff# subscription S { other }\r\nsubscription S($x: In = { a: "}" }) @live {\r\n${FIELD} }`,
  `"A description" subscription S { ${FIELD} }`,
  `query Q { a } subscription T { b } subscription S { ${FIELD} }`,
  `fragment F on Subscription { ${FIELD} } subscription S { ...F }`,
  `subscription S { ... on Subscription { ${FIELD} } }`,
  'subscription S{events:sessionEvents(note:"after: $no) #" after:$from){cursor}}',
]) {
  void test(`the cursor variable is found in ${JSON.stringify(query)}`, () => {
    const field = subscriptionField({ query, operationName: "S" });
    assert.deepEqual([field?.name, field?.key, field?.args.get("after")], ["sessionEvents", "events", "$from"]);
  });
}

function recorded(query: string, variables?: Record<string, unknown>) {
  const sent: { request: GraphQLRequest; sink: Sink<Result>; stopped: boolean }[] = [];
  const errors: unknown[] = [];
  const client = resumable({
    subscribe(request: GraphQLRequest, sink: Sink<Result>) {
      const operation = { request, sink, stopped: false };
      sent.push(operation);
      return () => void (operation.stopped = true);
    },
  });
  const stop = client.subscribe(
    { query, variables },
    { next() {}, complete() {}, error: (error) => errors.push(error) },
  );
  return { sent, errors, stop };
}

for (const query of [
  "query sessionEvents { sessionEvents: node(id: 1) { id } }",
  "subscription { liveSession(id: 1) { id } }",
  "subscription { ...F } fragment F on Subscription { ...F }",
  "subscription {",
]) {
  void test(`${query} passes through`, () => {
    assert.deepEqual(
      recorded(query).sent.map(({ request }) => request.query),
      [query],
    );
  });
}

void test("a feed that could not resume is refused with the reason", () => {
  for (const call of ["agentMessage", 'agentMessage(after: "fixed")']) {
    assert.match(String(recorded(`subscription { ${call} { cursor } }`).errors), /pass a variable as `after`/);
  }
  const { sent, errors } = recorded("subscription { agentMessage(after: $a) { message { id } } }", { a: "1" });
  sent[0]?.sink.next({ data: { agentMessage: { message: {} } } });
  assert.match(String(errors), /select `cursor`/);
  assert.ok(sent[0]?.stopped);
});

void test("the caller's variables are left alone", () => {
  const { sent } = recorded(`subscription { ${FIELD} }`, Object.freeze({ id: "s", from: "1" }));
  sent[0]?.sink.next({ data: { events: { cursor: "2" } } });
  assert.deepEqual(sent[0]?.request.variables, { id: "s", from: "2" });
});

void test("unsubscribing while the start cursor is read subscribes to nothing", () => {
  const { sent, stop } = recorded(`subscription { ${FIELD} }`, { id: "s" });
  stop();
  sent[0]?.sink.next({ data: { session: { cursor: "1" } } });
  assert.deepEqual(
    sent.map(({ stopped }) => stopped),
    [true],
  );
});

void test("the start cursor is asked for again after an outage", async () => {
  const { sent, errors } = recorded(`subscription { ${FIELD} }`, { id: "s" });
  sent[0]?.sink.next({ errors: [{ extensions: { code: "UNAVAILABLE" } }] });
  while (!sent[1] && !errors.length) await new Promise((resolve) => setTimeout(resolve, 10));
  sent[1]?.sink.next({ data: { session: { cursor: "1" } } });
  assert.deepEqual(sent[2]?.request.variables, { id: "s", from: "1" });
});

void test("a start cursor that is answered twice starts one subscription, from the first answer", () => {
  const { sent } = recorded(`subscription { ${FIELD} }`, { id: "s" });
  for (const cursor of ["1", "9"]) sent[0]?.sink.next({ data: { session: { cursor } } });
  assert.deepEqual(
    sent.slice(1).map(({ request }) => request.variables),
    [{ id: "s", from: "1" }],
  );
});

void test("a sign-in prompt has a link only if that leads to a web page", () => {
  const prompt = (url: unknown) => signInOf({ kind: "AUTHORIZATION", request: { toolServer: "crm", url } });
  assert.deepEqual(prompt("https://crm.example/a"), { toolServer: "crm", url: "https://crm.example/a" });
  for (const url of [null, "javascript:alert(1)"]) assert.deepEqual(prompt(url), { toolServer: "crm", url: null });
  assert.equal(signInOf({ kind: "QUESTION", request: { url: "https://crm.example/a" } }), null);
});

void test("a sign-in is finished once, unless the server could not be reached", async (context) => {
  const data = { finishSignIn: { credential: { toolServer: "crm" } } };
  const { mock } = context.mock.method(globalThis, "fetch", () => Promise.resolve(Response.json({ data })));
  mock.mockImplementationOnce(() => Promise.reject(new TypeError("offline")));
  Object.assign(globalThis, { WebSocket }); // Node 20 has none
  const { finishSignIn } = createChatClient({ url: "https://agents.example" });
  const url = "https://app.example/signed-in?code=1";
  await assert.rejects(finishSignIn(url), { code: "NETWORK" });
  assert.deepEqual(await Promise.all([finishSignIn(url), finishSignIn(url)]), ["crm", "crm"]);
  assert.equal(mock.callCount(), 2);
});
