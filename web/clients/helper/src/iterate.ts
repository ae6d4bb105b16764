import type { Result, Sink } from "./transport.js";

/** A subscription as an async iterator, like the `iterate` of graphql-ws and graphql-sse. */
export function iterate(subscribe: (sink: Sink<Result>) => () => void): AsyncIterableIterator<Result> {
  const pending: Result[] = [];
  let ended: { error: unknown } | "complete" | undefined;
  let wake: (() => void) | undefined;
  const end = (reason: typeof ended) => {
    ended ??= reason;
    wake?.();
  };
  const unsubscribe = subscribe({
    next(result) {
      pending.push(result);
      wake?.();
    },
    error: (error) => end({ error }),
    complete: () => end("complete"),
  });

  async function* results() {
    for (;;) {
      if (pending.length) yield* pending.splice(0);
      else if (ended === "complete") return;
      else if (ended) throw ended.error;
      else await new Promise<void>((resolve) => (wake = resolve));
    }
  }

  // A generator's own `return` would wait for the next event before it unsubscribed.
  return Object.assign(results(), {
    return() {
      unsubscribe();
      end("complete");
      return Promise.resolve({ done: true as const, value: undefined });
    },
  });
}
