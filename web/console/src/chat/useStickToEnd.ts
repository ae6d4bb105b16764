import { useCallback, useEffectEvent, useLayoutEffect, useRef, useState } from "react";

const SLACK_PX = 24;
/** How long after a turn of the wheel, a swipe or a key press the view may still be moving because of it. */
const GESTURE_MS = 400;
const UPWARD_KEYS = new Set(["ArrowUp", "PageUp", "Home"]);
/** Controls that change what lies below them. The reader wants to see that change from its top. */
const KEEPS_PLACE = "[aria-busy=false] [aria-expanded=false], .alternatives button";

/** Keeps a scroller at its end while its content grows, until the reader scrolls up. `hasEnd`: the end is loaded. */
export function useStickToEnd({ startsAtEnd, hasEnd }: { startsAtEnd: boolean; hasEnd: boolean }) {
  const scroller = useRef<HTMLDivElement>(null);
  const content = useRef<HTMLDivElement>(null);
  const sticking = useRef(startsAtEnd);
  const [atEnd, setAtEnd] = useState(startsAtEnd);
  const canStick = useEffectEvent(() => hasEnd);

  const toEnd = useCallback(() => {
    sticking.current = true;
    content.current?.style.removeProperty("min-height");
    scroller.current?.scrollTo({ top: scroller.current.scrollHeight });
  }, []);

  useLayoutEffect(() => {
    const element = scroller.current;
    if (!element || !content.current) return;
    const listening = new AbortController();
    const options = { signal: listening.signal, passive: true };
    const isReaderScrolling = watchGestures(element, options);
    let top = element.scrollTop;
    let range = 0;

    const update = () => {
      const moved = element.scrollTop - top;
      const nextRange = element.scrollHeight - element.clientHeight;
      const distance = nextRange - element.scrollTop;
      // The virtual list moves the view too, in either direction, but only when the content's height changes.
      const byReader = nextRange === range || isReaderScrolling();
      if (byReader && moved < 0 && distance > 1) sticking.current = false;
      if (moved > 0 && distance < SLACK_PX && canStick()) sticking.current = true;
      if (sticking.current && distance > 1) toEnd();
      [top, range] = [element.scrollTop, element.scrollHeight - element.clientHeight];
      // Not `distance`, which counts the blank space that `keepPlace` leaves below the last row.
      const end = content.current?.lastElementChild?.getBoundingClientRect().bottom ?? 0;
      setAtEnd(sticking.current || end - element.getBoundingClientRect().bottom < SLACK_PX);
    };
    const keepPlace = ({ target }: MouseEvent) => {
      if (!(target instanceof Element && target.closest(KEEPS_PLACE))) return;
      sticking.current = false;
      // Otherwise a shorter branch would pull the view up.
      content.current?.style.setProperty("min-height", `${element.scrollTop + element.clientHeight}px`);
    };
    const observer = new ResizeObserver(update);
    observer.observe(element);
    observer.observe(content.current);
    element.addEventListener("scroll", update, options);
    element.addEventListener("click", keepPlace, options);
    return () => {
      observer.disconnect();
      listening.abort();
    };
  }, [toEnd]);

  return { scroller, content, atEnd, toEnd };
}

/** Returns a function that tells whether the reader may be scrolling the element up at this moment. */
function watchGestures(element: HTMLElement, options: AddEventListenerOptions) {
  let lastGesture = -Infinity;
  let onScrollbar = false;
  const note = () => (lastGesture = performance.now());
  element.addEventListener("wheel", ({ deltaY }) => deltaY < 0 && note(), options);
  element.addEventListener("touchmove", note, options);
  element.addEventListener("keydown", ({ key }) => UPWARD_KEYS.has(key) && note(), options);
  element.addEventListener("mousedown", ({ target }) => (onScrollbar = target === element), options);
  addEventListener("mouseup", () => (onScrollbar = false), options);
  return () => onScrollbar || performance.now() - lastGesture < GESTURE_MS;
}
