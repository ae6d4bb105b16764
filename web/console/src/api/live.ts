import { makeVar, type OperationVariables, type TypedDocumentNode } from "@apollo/client";
import { useEffect, useMemo, useState } from "react";
import {
  catchError,
  defer,
  first,
  fromEvent,
  interval,
  merge,
  of,
  repeat,
  share,
  startWith,
  switchMap,
  tap,
  throttle,
  timeInterval,
  timer,
} from "rxjs";

import { isSame } from "@/ui/isSame";

import { client, writes } from "./client";
import { TenantChangesDocument } from "./generated";

/** The feed tells only of sessions, runs and interrupts. Any other change shows within this time. */
const BEAT_MS = 3000;
const LEAST_PAUSE_MS = 500;
/** A view rests this many times as long as its read took, so that a costly one can't keep the server busy. */
const PAUSE_FACTOR = 4;

export async function readFresh<Data, Variables extends OperationVariables>(
  query: TypedDocumentNode<Data, Variables>,
  variables: Variables,
) {
  return (await client.query({ query, variables, fetchPolicy: "no-cache" })).data as Data;
}

const feed = defer(() => client.subscribe({ query: TenantChangesDocument, fetchPolicy: "no-cache" }));
const signsOfChange = merge(feed.pipe(repeat({ delay: BEAT_MS })), interval(BEAT_MS)).pipe(
  share({ resetOnRefCountZero: () => timer(BEAT_MS) }),
);

const onceVisible = fromEvent(document, "visibilitychange").pipe(
  startWith(null),
  first(() => !document.hidden),
);

/** Reads at once, and at each sign of a change. Reads never overlap, and a hidden tab waits until it is shown. */
function follow<Data>(
  read: () => Promise<Data>,
  observer: { next: (data: Data) => void; error: (e: unknown) => void },
) {
  const readAndPause = onceVisible.pipe(
    switchMap(() => defer(read).pipe(tap(observer), timeInterval())),
    catchError(() => of({ interval: 0 })),
    switchMap(({ interval: took }) => timer(Math.max(LEAST_PAUSE_MS, took * PAUSE_FACTOR))),
  );
  const reads = signsOfChange.pipe(
    startWith(null),
    throttle(() => readAndPause, { leading: true, trailing: true }),
  );
  // This tab's own write cuts a pause short, and drops a read that began before it.
  return writes
    .pipe(
      startWith(null),
      switchMap(() => reads),
    )
    .subscribe();
}

/** The errors of the views that could not be read again, and still show what they had. */
export const outOfDate = makeVar<unknown[]>([]);

interface Outcome<Data> {
  read?: () => Promise<Data>;
  data?: Data;
  error?: unknown;
}

/**
 * Keeps what `read` gives current. `read` must keep its identity between renders. When it is replaced, the old data
 * stays while `loading` holds.
 */
export function useLiveRead<Data>(read: (() => Promise<Data>) | undefined) {
  const [outcome, setOutcome] = useState<Outcome<Data>>({});
  useEffect(() => {
    if (!read) return;
    const following = follow(read, {
      next: (data) =>
        setOutcome((old) => (old.read === read && !old.error && isSame(old.data, data) ? old : { read, data })),
      error: (error) => setOutcome((old) => ({ read, data: old.read === read ? old.data : undefined, error })),
    });
    return () => following.unsubscribe();
  }, [read]);

  const { data, error }: Outcome<Data> = read ? outcome : {};
  const staleBecause = data === undefined ? undefined : error;
  useEffect(() => {
    if (!staleBecause) return;
    outOfDate([...outOfDate(), staleBecause]);
    return () => void outOfDate(outOfDate().filter((other) => other !== staleBecause));
  }, [staleBecause]);
  return { data, error, loading: read !== undefined && outcome.read !== read };
}

/** Keeps a query's result current. Without variables, it reads nothing. */
export function useLive<Data, Variables extends OperationVariables>(
  query: TypedDocumentNode<Data, Variables>,
  variables: NoInfer<Variables> | undefined,
) {
  const json = variables && JSON.stringify(variables);
  return useLiveRead(
    useMemo(() => (json ? () => readFresh(query, JSON.parse(json) as Variables) : undefined), [query, json]),
  );
}
