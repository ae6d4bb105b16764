import "graphiql/setup-workers/vite";
import "graphiql/style.css";

import { createTransport } from "@graphiql/toolkit";
import { GraphiQL } from "graphiql";
import { createClient } from "graphql-ws";
import { createElement } from "react";
import { createRoot } from "react-dom/client";

const url = location.origin + location.pathname;

// A browser's WebSocket cannot send headers, so those of the header editor go into connection_init.
let headers = {};
const subscriptionClient = createClient({ url: url.replace(/^http/, "ws"), connectionParams: () => headers });
const transport = createTransport({
  url,
  subscriptionClient,
  supportedMethods: ["POST"],
  enableIncrementalDelivery: false,
});

// The session that a message was last sent to fills the variables of the other examples, also in other windows.
const LAST_SESSION = "gql-server:last-session";

function withLastSession(request) {
  if (!request.query.includes("$sessionId") || request.variables?.sessionId) return request;
  return { ...request, variables: { ...JSON.parse(localStorage[LAST_SESSION] ?? "{}"), ...request.variables } };
}

function noteSession(response) {
  const session = response.body?.data?.enqueueMessage?.session;
  if (session?.id) localStorage[LAST_SESSION] = JSON.stringify({ sessionId: session.id, eventCursor: session.eventCursor });
  return response;
}

const { send } = transport;
transport.send = (request) => {
  headers = request.headers ?? {};
  const result = send(withLastSession(request));
  // A subscription's result is an async iterable.
  return result instanceof Promise ? result.then(noteSession) : result;
};

const examples = import.meta.glob("./examples/*.graphql", { query: "?raw", import: "default", eager: true });
const defaultTabs = Object.values(examples).map((query) => ({ query }));

const props = { transport, defaultTabs, defaultEditorToolsVisibility: true };
createRoot(document.getElementById("graphiql")).render(createElement(GraphiQL, props));
