/** A value that changes. It has the shape that React's `useSyncExternalStore` takes, and needs no framework. */
export interface Store<State> {
  /** The same object until something changes. */
  readonly getState: () => State;
  /** Calls `listener` after each change. Returns how to stop. */
  readonly subscribe: (listener: () => void) => () => void;
}

export type Update<State> = (change: (state: State) => State) => void;

/** `whileWatched` is called when the first listener comes, and its signal aborts when the last has gone. */
export function createStore<State>(state: State, whileWatched?: (signal: AbortSignal) => void) {
  const listeners = new Set<() => void>();
  let watched: AbortController | undefined;

  function stopIfUnwatched() {
    if (listeners.size > 0) return;
    watched?.abort();
    watched = undefined;
  }

  const store: Store<State> = {
    getState: () => state,
    subscribe(listener) {
      listeners.add(listener);
      if (!watched) {
        watched = new AbortController();
        whileWatched?.(watched.signal);
      }
      return () => {
        listeners.delete(listener);
        // Not at once, so that one view can hand over to the next without a reload.
        setTimeout(stopIfUnwatched);
      };
    },
  };

  const update: Update<State> = (change) => {
    const next = change(state);
    if (next === state) return;
    state = next;
    for (const listener of [...listeners]) listener();
  };

  return { store, update };
}
