// Mercurius with its JIT, prepared statements and its in-memory publisher.
import Fastify from "fastify";
import mercurius from "mercurius";
import pg from "pg";
import { authenticate, ownsSession, pool, replyTypes, storeReply } from "./store.js";

// A time goes out as text, so it is not parsed on the way.
pg.types.setTypeParser(pg.types.builtins.TIMESTAMPTZ, (text) => `${text.replace(" ", "T")}:00`);

const schema = `${replyTypes}
  enum Role { SYSTEM USER ASSISTANT }
  type Message { id: ID!, role: Role!, content: String!, createdAt: String! }
  type MessageEdge { cursor: String!, node: Message! }
  type PageInfo { hasNextPage: Boolean!, hasPreviousPage: Boolean!, startCursor: String, endCursor: String }
  type MessageConnection { edges: [MessageEdge!]!, pageInfo: PageInfo! }
  type Session { id: ID!, messages(first: Int!): MessageConnection! }
  type Query { session(id: ID!): Session }
  type Mutation { appendMessage(input: AppendMessageInput!): ReplyEvent! }
  type Subscription { agentMessage(sessionId: ID!): ReplyEvent! }
`;

const PAGE = `SELECT id, role, content, created_at AS "createdAt", sequence FROM messages
  WHERE tenant_id = $1 AND session_id = $2 AND selected AND NOT deleted AND role <> 'SYSTEM'
  ORDER BY sequence LIMIT (SELECT $3::integer)`;

const resolvers = {
  Query: { session: async (_, { id }, { caller }) => ((await ownsSession(caller, id)) ? { id } : null) },
  Session: {
    async messages({ id }, { first }, { caller }) {
      const { rows } = await pool.query({ name: "page", text: PAGE, values: [caller.tenant, id, first + 1] });
      const edges = rows.slice(0, first).map((node) => ({ cursor: `message_${node.sequence}`, node }));
      const ends = { startCursor: edges[0]?.cursor, endCursor: edges.at(-1)?.cursor };
      return { edges, pageInfo: { hasNextPage: rows.length > first, hasPreviousPage: false, ...ends } };
    },
  },
  Mutation: {
    async appendMessage(_, { input }, { caller, pubsub }) {
      const event = await storeReply(caller, input);
      await pubsub.publish({ topic: input.sessionId, payload: { agentMessage: event } });
      return event;
    },
  },
  Subscription: {
    agentMessage: {
      async subscribe(_, { sessionId }, { caller, pubsub }) {
        if (!(await ownsSession(caller, sessionId))) throw new Error("There is no such session.");
        return pubsub.subscribe(sessionId);
      },
    },
  },
};

const app = Fastify();
await app.register(mercurius, {
  schema,
  resolvers,
  jit: 1,
  async context(request) {
    const caller = await authenticate(request.headers.authorization);
    if (!caller) throw new mercurius.ErrorWithProps("Unknown key.", {}, 401);
    return { caller };
  },
  subscription: {
    async onConnect({ payload }) {
      const caller = await authenticate(payload.Authorization);
      return caller && { caller };
    },
  },
});
await app.listen({ host: "127.0.0.1", port: Number(process.argv[2]) });
