import type { OperationVariables, TypedDocumentNode } from "@apollo/client";
import { useEffect, useState } from "react";
import {
  concatWith,
  defer,
  delay,
  first,
  fromEvent,
  NEVER,
  type Observable,
  of,
  retry,
  startWith,
  switchMap,
  tap,
  throttle,
} from "rxjs";

import { client } from "./client";
import { FeedCursorDocument, TenantChangesDocument } from "./generated";

/** For what the API has no subscription to. */
export const POLLING = { pollInterval: 2000, skipPollAttempt: () => document.hidden } as const;

const PAUSE_BETWEEN_READS_MS = 500;
const PAUSE_AFTER_REFUSAL_MS = 5000;

export async function readFresh<Data, Variables extends OperationVariables>(
  query: TypedDocumentNode<Data, Variables>,
  variables: Variables,
) {
  return (await client.query({ query, variables, fetchPolicy: "no-cache" })).data as Data;
}

/** A subscription's events. Unlike Apollo's own, the stream fails when the subscription does. */
export function eventsOf<Data, Variables extends OperationVariables>(
  query: TypedDocumentNode<Data, Variables>,
  variables: Variables,
) {
  return defer(() => client.subscribe({ query, variables, fetchPolicy: "no-cache" })).pipe(
    tap(({ error }) => {
      if (error) throw error as Error;
    }),
  );
}

/**
 * Fires at once, and then whenever one of the caller's sessions, runs or interrupts has changed. The cursor comes
 * before the first read, so that no change falls between them.
 */
export const tenantChanges = defer(() => readFresh(FeedCursorDocument, {})).pipe(
  switchMap(({ agentMessageCursor: after }) => eventsOf(TenantChangesDocument, { after }).pipe(startWith(null))),
);

const onceVisible = fromEvent(document, "visibilitychange").pipe(
  startWith(null),
  first(() => !document.hidden),
);

/**
 * Calls `read` at each of `changes`, and once more if they end. Reads never overlap, a change during one leads to
 * another, and a hidden tab waits until it is shown. Both arguments must keep their identity between renders.
 */
export function useLiveRead<Data>(read: () => Promise<Data>, changes: Observable<unknown> | undefined) {
  const [state, setState] = useState<{ data?: Data; error?: unknown }>({});
  useEffect(() => {
    const fail = (error: unknown) => setState((before) => ({ ...before, error }));
    const readAndPause = onceVisible.pipe(
      switchMap(read),
      tap({ next: (data) => setState({ data }), error: fail }),
      retry({ delay: PAUSE_AFTER_REFUSAL_MS }),
      delay(PAUSE_BETWEEN_READS_MS),
    );
    const subscription = changes
      ?.pipe(
        tap({ error: fail }),
        retry({ delay: PAUSE_AFTER_REFUSAL_MS }),
        concatWith(of(null), NEVER),
        throttle(() => readAndPause, { leading: true, trailing: true }),
      )
      .subscribe();
    return () => subscription?.unsubscribe();
  }, [read, changes]);
  return state;
}
