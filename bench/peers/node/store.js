// What both Node peers share: the pool, and API keys checked against the product's table and then cached, as it does.
import { hash } from "node:crypto";
import pg from "pg";

// With the planner settings that the product gives its own connections.
const options = "-c timezone=UTC -c plan_cache_mode=force_generic_plan -c enable_seqscan=off -c jit=off";
export const pool = new pg.Pool({ max: 10, options });
const callers = new Map();

export async function authenticate(authorization = "") {
  const digest = hash("sha256", authorization.replace("Bearer ", ""));
  if (!callers.has(digest)) {
    const sql = "SELECT tenant_id AS tenant, subject, role FROM api_keys WHERE hash = $1 AND revoked_at IS NULL";
    const { rows } = await pool.query(sql, [digest]);
    if (!rows.length) return null;
    callers.set(digest, rows[0]);
  }
  return callers.get(digest);
}

export async function ownsSession({ tenant, subject }, id) {
  const text = "SELECT FROM sessions WHERE tenant_id = $1 AND owner = $2 AND id = $3";
  return (await pool.query({ name: "session", text, values: [tenant, subject, id] })).rowCount > 0;
}

export async function storeReply(caller, { id, sessionId, role, content }) {
  if (caller.role !== "ADMIN") throw new Error("Only an admin may append.");
  const text = "INSERT INTO appended VALUES ($1, $2, $3, $4)";
  await pool.query({ name: "reply", text, values: [id, sessionId, role, content] });
  return { cursor: id, message: { id, role, content } };
}

export const replyTypes = `
  type Reply { id: ID!, role: String!, content: String! }
  type ReplyEvent { cursor: String!, message: Reply! }
  input AppendMessageInput { id: ID!, sessionId: ID!, role: String!, content: String! }
`;
