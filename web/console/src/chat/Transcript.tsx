import { ArrowDown, MessageSquare } from "lucide-react";
import { useEffect, useState } from "react";
import { Virtualizer } from "virtua";

import { Button } from "@/ui/Button";
import { EmptyState } from "@/ui/states";
import { showError } from "@/ui/toast";

import { MessageRow } from "./MessageRow";
import { TurnStatus } from "./TurnStatus";
import { useChat } from "./useChat";
import { useStickToEnd } from "./useStickToEnd";

const LOAD_AHEAD_PX = 1500;

export function Transcript() {
  const { entries, olderCursor, prepended, sending, activeRun, actions } = useChat();
  const { scroller, atEnd, toEnd } = useStickToEnd();
  const [nearTop, setNearTop] = useState(false);

  const wantsOlder = (nearTop && !atEnd) || entries.length < 20;
  useEffect(() => {
    if (wantsOlder && olderCursor) actions.loadOlder(olderCursor).catch(showError);
  }, [wantsOlder, olderCursor, actions]);

  const lastSent = sending.at(-1)?.id;
  useEffect(() => {
    if (lastSent) toEnd();
  }, [lastSent, toEnd]);

  return (
    <div className="transcript">
      <div ref={scroller} className="transcript-scroll" role="region" aria-label="Transcript" tabIndex={0}>
        <div className="transcript-content">
          <Virtualizer
            data={entries}
            scrollRef={scroller}
            shift={prepended}
            bufferSize={600}
            onScroll={(offset) => setNearTop(offset < LOAD_AHEAD_PX)}
          >
            {(entry) => <MessageRow key={entry.id} id={entry.id} />}
          </Virtualizer>
          {sending.map(({ id, content }) => (
            <article key={id} className="message sending" data-role="USER" aria-label="You">
              <p className="bubble">{content}</p>
            </article>
          ))}
          <TurnStatus />
          {entries.length + sending.length === 0 && !activeRun && (
            <EmptyState icon={MessageSquare} title="Nothing said yet">
              Write the first message below.
            </EmptyState>
          )}
        </div>
      </div>
      {!atEnd && (
        <Button className="to-end" icon={ArrowDown} onClick={toEnd}>
          Latest
        </Button>
      )}
    </div>
  );
}
