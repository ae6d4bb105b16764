// Many stock graphql-ws clients follow one reply, each losing its connection at another point.
import { applyDelta, type Delta, keepRetrying, resumable, type StreamedMessage } from "gql-server-client";
import { type Client, createClient } from "graphql-ws";
import type NodeSocket from "ws";
import { reportError, serve } from "./remote";

type Message = StreamedMessage & { role: string; state: string };
type Event = { cursor: string; message?: Message } & Partial<Delta>;
type Start = { session: { eventCursor: string; messages: { nodes: Message[] } } };

const MESSAGE = `role state revision content
  parts { __typename id ... on TextPart { text } ... on ReasoningPart { text } }`;
const START = `query ($id: ID!) { session(id: $id) { eventCursor messages(last: 1) { nodes { ${MESSAGE} } } } }`;
const EVENTS = `subscription ($id: ID!, $after: String) { sessionEvents(sessionId: $id, after: $after) {
  cursor ... on MessageChanged { message { ${MESSAGE} } } ... on MessageDelta { revision partId text } } }`;

class Follower {
  cursors: string[] = [];
  deltas: string[] = [];
  cuts = 0;
  reply: Message | undefined;
  private socket: NodeSocket | undefined;

  constructor(
    private url: string,
    private id: string,
    private resume: "by hand" | "helper",
    private cutAfter: number | "each" | "none",
  ) {}

  async start() {
    const client = this.connect();
    for await (const { data } of client.iterate<Start>({ query: START, variables: { id: this.id } })) {
      data!.session.messages.nodes.forEach((message) => this.hold(message));
      this.listen(client, data!.session.eventCursor);
    }
  }

  private connect() {
    const on = { opened: (socket: unknown) => (this.socket = socket as NodeSocket) };
    if (this.resume === "by hand") return createClient({ url: this.url, on, retryAttempts: 0 });
    return resumable(createClient({ url: this.url, on, ...keepRetrying, retryWait: () => Promise.resolve() }));
  }

  private listen(client: Client, after: string) {
    let wasCut = false;
    client.subscribe<{ sessionEvents: Event }>(
      { query: EVENTS, variables: { id: this.id, after } },
      {
        next: ({ data }) => (wasCut = this.apply(data!.sessionEvents)),
        error: (error) => {
          if (wasCut && this.resume === "by hand") this.listen(this.connect(), this.cursors.at(-1)!);
          else reportError(error);
        },
        complete: () => reportError("The subscription completed."),
      },
    );
  }

  private hold(message: Message) {
    if (message.role === "ASSISTANT") this.reply = message;
  }

  private apply(event: Event) {
    this.cursors.push(event.cursor);
    if (event.message) this.hold(event.message);
    if (event.text !== undefined) {
      this.deltas.push(event.text);
      this.reply &&= applyDelta(this.reply, event as Delta);
    }
    if (this.cutAfter !== "each" && this.cutAfter !== this.cursors.length) return false;
    // Frames that are already on their way are lost too.
    this.socket!.onmessage = null;
    this.socket!.terminate();
    this.cuts++;
    return true;
  }
}

const followers: Follower[] = [];

serve({
  async follow(url: string, id: string, resume: "by hand" | "helper", cutAfter: number | "each" | "none") {
    const follower = new Follower(url, id, resume, cutAfter);
    const index = followers.push(follower) - 1;
    await follower.start();
    return index;
  },
  texts: () => [...new Set(followers.map(({ reply }) => reply?.parts.map(({ text }) => text).join("|") ?? ""))],
  followers: () => followers.map(({ cursors, deltas, cuts, reply }) => ({ cursors, deltas, cuts, reply })),
});
