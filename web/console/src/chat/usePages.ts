import type { Message, SessionState } from "gql-server-client";
import { type RefObject, useEffect, useEffectEvent, useRef, useState } from "react";
import type { VirtualizerHandle } from "virtua";

import { showError } from "@/ui/toast";

import { useChat } from "./useChat";

const LOAD_AHEAD_PX = 2500;
/** Deletions can leave too few rows to scroll. */
const FEWEST_ROWS = 20;

/** Reads the next page as either end of the loaded rows comes near. Returns the props that the list needs for that. */
export function usePages(
  scroller: RefObject<HTMLElement | null>,
  rows: Message[],
  { olderCursor, newerCursor }: Pick<SessionState, "olderCursor" | "newerCursor">,
) {
  const { store } = useChat();
  const shift = useGrewAtStart(rows);
  const [nearTopOf, setNearTopOf] = useState<string>();
  const [nearEndOf, setNearEndOf] = useState<string>();
  const ref = useRef<VirtualizerHandle>(null);
  // From the row that was at the top when a page came in, to the end.
  const tail = useRef<ReturnType<typeof tailFrom>>(null);

  function tailFrom(list: VirtualizerHandle, index: number) {
    return {
      id: rows[index]?.id,
      rows: rows.length - index,
      height: list.scrollSize - list.getItemOffset(index),
    };
  }

  // The store tells its listeners before React renders, so the list still stands as it did without the page.
  const noteTail = useEffectEvent(() => {
    const list = ref.current;
    if (list && store.getState().olderCursor !== olderCursor)
      tail.current = tailFrom(list, list.findItemIndex(list.scrollOffset));
  });
  useEffect(() => store.subscribe(() => noteTail()), [store]);

  const wanted = nearTopOf === olderCursor || rows.length < FEWEST_ROWS ? olderCursor : undefined;
  useEffect(() => {
    if (wanted) store.loadOlder().catch(showError);
  }, [wanted, store]);

  const wantedNewer = nearEndOf === newerCursor || rows.length < FEWEST_ROWS ? newerCursor : undefined;
  useEffect(() => {
    if (wantedNewer) store.loadNewer().catch(showError);
  }, [wantedNewer, store]);

  // Until scrolling pauses, the list then keeps its distance from the end, so measuring a row below moves the view.
  function undoDrift() {
    const before = tail.current;
    if (!ref.current || !before) return;
    const now = tailFrom(ref.current, Math.max(0, rows.length - before.rows));
    // Another id means that rows came or went at the end, which the list does not make up for.
    if (now.id === before.id && now.height !== before.height) scroller.current?.scrollBy(0, before.height - now.height);
    tail.current = now;
  }

  return {
    ref,
    shift,
    onScroll: (offset: number) => {
      undoDrift();
      setNearTopOf(offset < LOAD_AHEAD_PX ? olderCursor : undefined);
      const below = (ref.current?.scrollSize ?? Infinity) - offset;
      setNearEndOf(below < LOAD_AHEAD_PX + innerHeight ? newerCursor : undefined);
    },
    onScrollEnd: () => {
      tail.current = null;
    },
  };
}

/** Whether the last change in the number of rows added them before the first. */
function useGrewAtStart(rows: Message[]) {
  const firstId = rows[0]?.id;
  const [seen, setSeen] = useState({ firstId, count: rows.length, grewAtStart: false });
  if (firstId === seen.firstId && rows.length === seen.count) return seen.grewAtStart;
  const grewAtStart = rows.findIndex(({ id }) => id === seen.firstId) > 0;
  setSeen({ firstId, count: rows.length, grewAtStart });
  return grewAtStart;
}
