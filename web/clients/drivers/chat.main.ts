import * as apollo from "../recipes/chat/apollo";
import * as urql from "../recipes/chat/urql";
import { getToken, report, reportError, serve } from "./remote";

const observer = { next: (view: unknown) => report("view", view), error: reportError };
const recipes = {
  apollo: (url: string, id: string) => apollo.openChat(apollo.createClient(url, getToken), id, observer),
  urql: (url: string, id: string) => urql.openChat(urql.createClient(url, getToken), id, observer),
};
let chat: Awaited<ReturnType<typeof apollo.openChat>>;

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

serve({
  async open(recipe: keyof typeof recipes, url: string, id: string) {
    chat = await recipes[recipe](url, id);
  },
  loadOlder: () => chat.loadOlder(),
  send: (content: string) => chat.send(content),
  approve: (id: string, approved: boolean) => chat.approve(id, approved),
  close: () => chat.close(),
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
