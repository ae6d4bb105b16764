import { CloseCode, createClient } from "graphql-ws";

import { resumable } from "./resumable.js";
import { keepRetrying } from "./retry.js";
import { createStore } from "./store.js";

/** `idle`: nothing needs the socket. `refused`: the server does not take the token. */
export type Connection = "idle" | "connecting" | "connected" | "reconnecting" | "refused";

const PING_MS = 10_000;

interface SocketOptions {
  url: string;
  headers: () => Promise<Record<string, string>>;
  /** Whether `headers` may bring another token next time. */
  renewsToken: boolean;
  lazy: boolean;
}

/** A graphql-ws client that reconnects and resumes, and a store with the state of its connection. */
export function createSocket({ url, headers, renewsToken, lazy }: SocketOptions) {
  const { store: connection, update } = createStore<Connection>("idle");
  let pongDeadline: ReturnType<typeof setTimeout> | undefined;

  function afterClose(code: unknown, before: Connection): Connection {
    if (code === 1000) return "idle";
    const expired = renewsToken && before === "connected";
    return code === CloseCode.Forbidden && !expired ? "refused" : "reconnecting";
  }

  const client = createClient({
    ...keepRetrying,
    url: url.replace(/^http/, "ws"),
    connectionParams: headers,
    lazy,
    lazyCloseTimeout: 3000,
    keepAlive: PING_MS,
    shouldRetry: () => renewsToken || connection.getState() !== "refused",
    onNonLazyError: () => undefined,
    on: {
      connecting: () => update((before) => (before === "idle" ? "connecting" : before)),
      connected: () => update(() => "connected"),
      closed(event) {
        clearTimeout(pongDeadline);
        update((before) => afterClose((event as { code?: number }).code, before));
      },
      // A connection that died silently, as after a laptop's sleep, shows only as a missing pong.
      ping(received) {
        if (!received) pongDeadline = setTimeout(() => client.terminate(), PING_MS);
      },
      pong(received) {
        if (received) clearTimeout(pongDeadline);
      },
    },
  });
  return { socket: resumable(client), connection };
}
