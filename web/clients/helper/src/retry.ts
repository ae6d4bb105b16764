/** Waits before a reconnect: longer with each failure, at most five seconds, and spread so that clients don't return at once. */
export function backoff(failures: number): Promise<void> {
  const longest = Math.min(250 * 2 ** failures, 5000);
  return new Promise((resolve) => setTimeout(resolve, (longest * (1 + Math.random())) / 2));
}

/** Options for graphql-ws, which otherwise gives up at the first refused connection, as during any restart. */
export const keepRetrying = { retryAttempts: Infinity, shouldRetry: () => true, retryWait: backoff };
