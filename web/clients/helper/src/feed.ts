import { asChatError, type ChatError } from "./errors.js";
import { backoff } from "./retry.js";

const CURED_BY_READING = new Set(["CURSOR_EXPIRED", "CURSOR_INVALID", "UNAVAILABLE"]);

/**
 * Runs `follow`, which reads the present state and then applies the events after it. Where the server can't go on
 * from the cursor, or `follow` returns, it starts over. It ends when `signal` aborts or with any other error.
 */
export async function keepFollowing(
  signal: AbortSignal,
  follow: () => Promise<void>,
  fail: (error: ChatError) => void,
) {
  while (!signal.aborted) {
    try {
      await follow();
    } catch (thrown) {
      const error = asChatError(thrown);
      if (signal.aborted) return;
      if (!CURED_BY_READING.has(error.code)) return fail(error);
    }
    if (!signal.aborted) await backoff(2);
  }
}
