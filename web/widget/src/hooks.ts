import type { Store } from "gql-server-client";
import { useLayoutEffect, useState } from "preact/hooks";

/** Tells the page's developer. */
export const complain = (message: string) => console.error(`gql-chat: ${message}`);

/** Follows a store. However fast tokens come, it draws once for each frame. */
export function useStore<State>(store: Store<State>): State;
export function useStore<State>(store: Store<State> | undefined): State | undefined;
export function useStore<State>(store: Store<State> | undefined) {
  const [, redraw] = useState({});
  useLayoutEffect(() => {
    let frame = 0;
    const stop = store?.subscribe(() => {
      frame ||= requestAnimationFrame(() => {
        frame = 0;
        redraw({});
      });
    });
    return () => {
      stop?.();
      cancelAnimationFrame(frame);
    };
  }, [store]);
  return store?.getState();
}

export function useMedia(query: string) {
  const [matches, setMatches] = useState(() => matchMedia(query).matches);
  useLayoutEffect(() => {
    const list = matchMedia(query);
    list.onchange = () => setMatches(list.matches);
    return () => (list.onchange = null);
  }, [query]);
  return matches;
}

/** Moves the focus to the message box, for a control that is about to go. On a touch screen that would raise the keyboard. */
export function focusComposer(from: EventTarget | null) {
  if (matchMedia("(pointer: coarse)").matches) return;
  (from as Element | null)?.closest(".root")?.querySelector<HTMLElement>(".composer textarea")?.focus();
}
