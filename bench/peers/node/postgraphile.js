// PostGraphile 5 on Grafserv's Node server. The caller's scope is part of the plans, which spares it the transaction
// that row-level security needs for each request.
import { createServer } from "node:http";
import { postgraphile } from "postgraphile";
import { jsonParse } from "postgraphile/@dataplan/json";
import { makePgService } from "postgraphile/adaptors/pg";
import { connection, context, lambda, listen, sideEffect } from "postgraphile/grafast";
import { grafserv } from "postgraphile/grafserv/node";
import { PostGraphileAmberPreset } from "postgraphile/presets/amber";
import { extendSchema } from "postgraphile/utils";
import { authenticate, ownsSession, pool, replyTypes, storeReply } from "./store.js";

const api = extendSchema(({ sql, input }) => {
  const { sessions, messages } = input.pgRegistry.pgResources;
  return {
    typeDefs: `${replyTypes}
      extend type Query { session(id: ID!): Session }
      extend type Session { messages: MessageConnection! }
      extend type Mutation { appendMessage(input: AppendMessageInput!): ReplyEvent! }
      extend type Subscription { agentMessage(sessionId: ID!): ReplyEvent! }
    `,
    plans: {
      Query: {
        session: (_, { $id }) =>
          sessions.find({ tenant_id: context().get("tenant"), owner: context().get("subject"), id: $id }).single(),
      },
      Session: {
        messages($session) {
          const $page = messages.find({ tenant_id: $session.get("tenant_id"), session_id: $session.get("id") });
          $page.where(sql`${$page.alias}.selected AND NOT ${$page.alias}.deleted AND ${$page.alias}.role <> 'SYSTEM'`);
          $page.orderBy({ attribute: "sequence", direction: "ASC" });
          $page.setOrderIsUnique();
          return connection($page);
        },
      },
      Mutation: {
        appendMessage: (_, args) =>
          sideEffect([context(), args.getRaw("input")], async ([caller, input]) => {
            const event = await storeReply(caller, input);
            await pool.query("SELECT pg_notify($1, $2)", [input.sessionId, JSON.stringify(event)]);
            return event;
          }),
      },
      Subscription: {
        agentMessage: {
          subscribePlan(_, { $sessionId }) {
            const $topic = lambda([context(), $sessionId], async ([caller, id]) => {
              if (!(await ownsSession(caller, id))) throw new Error("There is no such session.");
              return id;
            });
            return listen(context().get("pgSubscriber"), $topic, jsonParse);
          },
          plan: ($event) => $event,
        },
      },
    },
  };
});

// The preset would call the column `id` by the name `rowId`.
const plainIds = {
  name: "PlainIds",
  inflection: { replace: { _attributeName: (_, __, { attributeName }) => attributeName } },
};

const serv = postgraphile({
  extends: [PostGraphileAmberPreset],
  plugins: [api, plainIds],
  disablePlugins: ["NodePlugin"],
  pgServices: [makePgService({ pool, schemas: ["public"], pubsub: true })],
  grafserv: { websockets: true, graphiql: false },
  grafast: {
    context: async ({ node, ws }) =>
      ws ? await authenticate(ws.normalizedConnectionParams.authorization) : node.req.caller,
  },
}).createServ(grafserv);

const handle = serv.createHandler();
const server = createServer(async (request, response) => {
  request.caller = await authenticate(request.headers.authorization);
  if (request.caller) handle(request, response);
  else response.writeHead(401).end();
});
server.on("upgrade", await serv.getUpgradeHandler());
await serv.getSchema();
server.listen(Number(process.argv[2]), "127.0.0.1");
