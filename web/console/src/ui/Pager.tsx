import { useRef } from "react";

import { Button } from "./Button";

interface PagerProps {
  /** Those that led to the page that is shown. The last is its own. */
  cursors: string[];
  /** Leads to the next page, if there is one. */
  older: string | null | false | undefined;
  onChange: (cursors: string[]) => void;
  /** For a list that is not in the order of time. */
  labels?: [back: string, on: string];
}

/** For a list that is read again and again, and so shows one page at a time. */
export function Pager({ cursors, older, onChange, labels = ["Newer", "Older"] }: PagerProps) {
  const buttons = useRef<HTMLDivElement>(null);
  if (cursors.length === 0 && !older) return null;
  function turnTo(next: string[]) {
    onChange(next);
    // The buttons stand right under their list, which is read from its top.
    buttons.current?.previousElementSibling?.firstElementChild?.scrollIntoView({ block: "nearest" });
  }
  return (
    <div ref={buttons} className="buttons">
      <Button disabled={cursors.length === 0} onClick={() => turnTo(cursors.slice(0, -1))}>
        {labels[0]}
      </Button>
      <Button disabled={!older} onClick={() => older && older !== cursors.at(-1) && turnTo([...cursors, older])}>
        {labels[1]}
      </Button>
    </div>
  );
}
