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
const { send } = transport;
transport.send = (request) => {
  headers = request.headers ?? {};
  return send(request);
};

// crypto.randomUUID is missing on plain HTTP beyond localhost.
const hexDigit = () => Math.floor(Math.random() * 16).toString(16);
const sessionId = (localStorage["gql-server:example-session"] ??= "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replace(/x/g, hexDigit));
const examples = import.meta.glob("./examples/*.graphql", { query: "?raw", import: "default", eager: true });
const defaultTabs = Object.values(examples).map((query) => ({
  query,
  variables: query.includes("$sessionId") ? JSON.stringify({ sessionId }, null, 2) : undefined,
}));

createRoot(document.getElementById("graphiql")).render(createElement(GraphiQL, { transport, defaultTabs }));
