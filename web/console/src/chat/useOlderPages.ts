import { useEffect, useState } from "react";

import { showError } from "@/ui/toast";

import { useChat } from "./useChat";

const LOAD_AHEAD_PX = 2500;
/** Deletions can leave too few rows to scroll. */
const FEWEST_ROWS = 20;

/** Reads the next older page as the top comes near. Returns the scroll handlers for the list. */
export function useOlderPages() {
  const { entries, olderCursor, actions } = useChat();
  const [nearTopOf, setNearTopOf] = useState<string | null>();
  const [scrolling, setScrolling] = useState(false);
  const [page, setPage] = useState<{ show: () => void }>();

  const wanted = nearTopOf === olderCursor || entries.length < FEWEST_ROWS ? olderCursor : null;
  useEffect(() => {
    if (wanted) actions.readOlder(wanted).then(setPage, showError);
  }, [wanted, actions]);

  // The list measures the rows below the view only in the frame after scrolling has paused.
  // If older rows came in before that, it would jump by the error in those rows' estimated heights.
  useEffect(() => {
    if (!page || scrolling) return;
    let frame = requestAnimationFrame(() => (frame = requestAnimationFrame(page.show)));
    return () => cancelAnimationFrame(frame);
  }, [page, scrolling]);

  return {
    onScroll: (offset: number) => {
      setScrolling(true);
      setNearTopOf(offset < LOAD_AHEAD_PX ? olderCursor : undefined);
    },
    onScrollEnd: () => setScrolling(false),
  };
}
