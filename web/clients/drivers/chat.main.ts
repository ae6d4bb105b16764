import { type ChatClient, createChatClient, type SessionActions, type SessionStore } from "gql-server-client";
import { createApollo } from "../recipes/apollo";
import { RepliesDocument, TitleDocument } from "../recipes/generated/operations";
import { createUrql } from "../recipes/urql";
import { getToken, report, serve } from "./remote";

let client: ChatClient;
let chat: SessionStore;

// A slow network, to put a request or its response behind the events that it races with.
type Leg = "request" | "response";
let held: { leg: Leg; passed: Promise<void>; pass: (lost: boolean) => void } | undefined;
const realFetch = fetch;

async function cross(leg: Leg) {
  if (held?.leg !== leg) return;
  report("held", leg);
  await held.passed;
}

globalThis.fetch = async (...args) => {
  await cross("request");
  const response = await realFetch(...args);
  await cross("response");
  return response;
};

// Reads travel on the socket. This holds back the answer to one for a page of messages, and lets events pass it.
function holdPages({ socket }: ChatClient) {
  const iterate = socket.iterate.bind(socket);
  async function* late(request: Parameters<typeof iterate>[0]) {
    for await (const result of iterate(request)) {
      await cross("response");
      yield result;
    }
  }
  socket.iterate = ((request) =>
    /^(Older|Newer)Messages$/.test(request.operationName ?? "") ? late(request) : iterate(request)) as typeof iterate;
}

serve({
  open(url: string, id: string | null) {
    client = createChatClient({ url, token: getToken });
    holdPages(client);
    chat = client.session(id ?? undefined);
    chat.subscribe(() => report("view", chat.getState()));
    report("view", chat.getState());
  },
  act: (action: keyof SessionActions, ...args: never[]) => (chat[action] as (...args: never[]) => unknown)(...args),
  attach: (texts: Record<string, string>) =>
    chat.setDraftFiles(Object.entries(texts).map(([name, text]) => new File([text], name, { type: "text/plain" }))),
  download: async (file: { url: string }) => (await fetch(client.fileUrl(file))).text(),
  async apollo(url: string, id: string, after: string) {
    const apollo = createApollo(client, url, getToken);
    apollo
      .subscribe({ query: RepliesDocument, variables: { sessionId: id, after } })
      .subscribe(({ data }) => report("apollo", data?.agentMessage.message.content));
    return (await apollo.query({ query: TitleDocument, variables: { id } })).data?.session?.title;
  },
  async urql(url: string, id: string, after: string) {
    const urql = createUrql(client, url, getToken);
    urql
      .subscription(RepliesDocument, { sessionId: id, after })
      .subscribe(({ data }) => report("urql", data?.agentMessage.message.content));
    return (await urql.query(TitleDocument, { id })).data?.session?.title;
  },
  hold(leg: Leg) {
    let pass!: (lost: boolean) => void;
    const passed = new Promise<void>((resolve, reject) => {
      pass = (lost) => (lost ? reject(new TypeError("fetch failed")) : resolve());
    });
    held = { leg, passed, pass };
  },
  release(lost = false) {
    held?.pass(lost);
    held = undefined;
  },
});
