import { makeVar } from "@apollo/client";
import { keepRetrying, resumable } from "gql-server-client";
import { CloseCode, createClient } from "graphql-ws";

import { authorization, forgetCredential } from "./credential";

const PING_MS = 10_000;

export const connection = makeVar<"connecting" | "connected" | "reconnecting" | "refused">("connecting");

let pongDeadline: number | undefined;

const client = createClient({
  ...keepRetrying,
  url: new URL("graphql", location.href).href.replace(/^http/, "ws"),
  connectionParams: authorization,
  lazy: false,
  keepAlive: PING_MS,
  // A refused key stays refused: only the person can supply another.
  shouldRetry: () => connection() !== "refused",
  onNonLazyError: () => undefined,
  on: {
    connected: () => connection("connected"),
    closed(event) {
      clearTimeout(pongDeadline);
      const refused = event instanceof CloseEvent && event.code === CloseCode.Forbidden.valueOf();
      if (refused) forgetCredential();
      connection(refused ? "refused" : "reconnecting");
    },
    // A connection that died silently, as after a laptop's sleep, shows only as a missing pong.
    ping(received) {
      if (!received) pongDeadline = window.setTimeout(() => client.terminate(), PING_MS);
    },
    pong(received) {
      if (received) clearTimeout(pongDeadline);
    },
  },
});

export const socket = resumable(client);
