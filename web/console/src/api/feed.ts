import type { ApolloClient } from "@apollo/client";
import { concatMap, defer, EMPTY, type Observable, retry, switchMap, throwError, timer } from "rxjs";

import { errorCode } from "./errors";

interface Feed<Data> {
  /** Reads the present state, and returns the cursor that it is current to; null if there is nothing to follow. */
  read: () => Promise<string | null>;
  subscribe: (after: string) => Observable<ApolloClient.SubscribeResult<Data>>;
  apply: (data: Data) => unknown;
}

const isLostCursor = (error: unknown) => errorCode(error) === "CURSOR_EXPIRED" || errorCode(error) === "CURSOR_INVALID";

/** Reads, then applies each later event in order. Where the server can't go on from the cursor, it reads again. */
export function readThenFollow<Data>({ read, subscribe, apply }: Feed<Data>) {
  return defer(read).pipe(
    switchMap((cursor) => (cursor === null ? EMPTY : subscribe(cursor))),
    concatMap(async ({ data, error }) => {
      if (error) throw error as Error;
      if (data) await apply(data);
    }),
    retry({ delay: (error: unknown) => (isLostCursor(error) ? timer(500) : throwError(() => error)) }),
  );
}
