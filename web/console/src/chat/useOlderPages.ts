import { type RefObject, useEffect, useEffectEvent, useRef, useState } from "react";
import type { VirtualizerHandle } from "virtua";

import { showError } from "@/ui/toast";

import { useChat } from "./useChat";

const LOAD_AHEAD_PX = 2500;
/** Deletions can leave too few rows to scroll. */
const FEWEST_ROWS = 20;

/** Reads the next older page as the top comes near. Returns the list's ref and scroll handlers. */
export function useOlderPages(scroller: RefObject<HTMLElement | null>) {
  const { entries, olderCursor, actions } = useChat();
  const [nearTopOf, setNearTopOf] = useState<string | null>();
  const ref = useRef<VirtualizerHandle>(null);
  // From the row that was at the top when a page came in, to the end.
  const tail = useRef<ReturnType<typeof tailFrom>>(null);

  function tailFrom(list: VirtualizerHandle, index: number) {
    return {
      id: entries[index]?.id,
      rows: entries.length - index,
      height: list.scrollSize - list.getItemOffset(index),
    };
  }

  const show = useEffectEvent((page?: { show: () => void }) => {
    const list = ref.current;
    tail.current = list && tailFrom(list, list.findItemIndex(list.scrollOffset));
    page?.show();
  });

  const wanted = nearTopOf === olderCursor || entries.length < FEWEST_ROWS ? olderCursor : null;
  useEffect(() => {
    if (wanted) actions.readOlder(wanted).then((page) => show(page), showError);
  }, [wanted, actions]);

  // Until scrolling pauses, the list then keeps its distance from the end, so measuring a row below moves the view.
  function undoDrift() {
    const before = tail.current;
    if (!ref.current || !before) return;
    const now = tailFrom(ref.current, Math.max(0, entries.length - before.rows));
    // Another id means that rows came or went at the end, which the list does not make up for.
    if (now.id === before.id && now.height !== before.height) scroller.current?.scrollBy(0, before.height - now.height);
    tail.current = now;
  }

  return {
    ref,
    onScroll: (offset: number) => {
      undoDrift();
      setNearTopOf(offset < LOAD_AHEAD_PX ? olderCursor : undefined);
    },
    onScrollEnd: () => {
      tail.current = null;
    },
  };
}
