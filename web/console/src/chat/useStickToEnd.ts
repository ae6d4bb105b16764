import { useCallback, useLayoutEffect, useRef, useState } from "react";

const SLACK_PX = 24;

/** Keeps a scroller at its end while its content grows, until the reader scrolls up. */
export function useStickToEnd() {
  const scroller = useRef<HTMLDivElement>(null);
  const sticking = useRef(true);
  const [atEnd, setAtEnd] = useState(true);

  const toEnd = useCallback(() => {
    sticking.current = true;
    scroller.current?.scrollTo({ top: scroller.current.scrollHeight });
  }, []);

  useLayoutEffect(() => {
    const element = scroller.current;
    if (!element?.firstElementChild) return;
    let top = element.scrollTop;
    let range = 0;

    const onScroll = () => {
      const nextRange = element.scrollHeight - element.clientHeight;
      // Content that shrinks moves the position up too, but by no more than it shrank.
      const scrolledUp = top - element.scrollTop > Math.max(0, range - nextRange) + 1;
      [top, range] = [element.scrollTop, nextRange];
      if (range - top < SLACK_PX) sticking.current = true;
      else if (scrolledUp) sticking.current = false;
      setAtEnd(sticking.current);
    };
    // What the reader unfolds should open downwards, not push its own heading out of view.
    const onClick = ({ target }: MouseEvent) => {
      if (target instanceof Element && target.closest("[aria-busy=false] [aria-expanded=false]"))
        sticking.current = false;
    };
    const observer = new ResizeObserver(() => {
      onScroll();
      if (sticking.current) toEnd();
      top = element.scrollTop;
    });
    observer.observe(element);
    observer.observe(element.firstElementChild);
    element.addEventListener("scroll", onScroll);
    element.addEventListener("click", onClick);
    return () => {
      observer.disconnect();
      element.removeEventListener("scroll", onScroll);
      element.removeEventListener("click", onClick);
    };
  }, [toEnd]);

  return { scroller, atEnd, toEnd };
}
