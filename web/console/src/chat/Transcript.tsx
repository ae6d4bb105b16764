import { ArrowDown, MessageSquare } from "lucide-react";
import { useEffect, useEffectEvent } from "react";
import { Virtualizer } from "virtua";

import { Button } from "@/ui/Button";
import { EmptyState } from "@/ui/states";

import { MessageRow } from "./MessageRow";
import { TurnStatus } from "./TurnStatus";
import { useChat } from "./useChat";
import { useOlderPages } from "./useOlderPages";
import { useStickToEnd } from "./useStickToEnd";

export function Transcript() {
  const { entries, prepended, sending, activeRun } = useChat();
  const { scroller, content, atEnd, toEnd } = useStickToEnd();
  const olderPages = useOlderPages(scroller);

  const lastSent = sending.at(-1)?.id;
  useEffect(() => {
    if (lastSent) toEnd();
  }, [lastSent, toEnd]);

  // A reader who has kept their place at the end, by unfolding or switching something there, follows the next reply.
  const followIfAtEnd = useEffectEvent(() => atEnd && toEnd());
  const runId = activeRun?.id;
  useEffect(() => {
    if (runId) followIfAtEnd();
  }, [runId]);

  return (
    <div className="transcript">
      <div ref={scroller} className="transcript-scroll" role="region" aria-label="Transcript" tabIndex={0}>
        <div ref={content}>
          <Virtualizer
            data={entries}
            scrollRef={scroller}
            shift={prepended}
            bufferSize={600}
            itemSize={120}
            {...olderPages}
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
