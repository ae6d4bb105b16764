import type { SessionState } from "gql-server-client";
import { ArrowDown, MessageSquare } from "lucide-react";
import { useEffect, useEffectEvent } from "react";
import { Virtualizer } from "virtua";

import { Button } from "@/ui/Button";
import { EmptyState } from "@/ui/states";

import { MessageRow } from "./MessageRow";
import { SendingMessage } from "./SendingMessage";
import { TurnStatus } from "./TurnStatus";
import { useChat } from "./useChat";
import { useOlderPages } from "./useOlderPages";
import { useStickToEnd } from "./useStickToEnd";

export function Transcript({ messages, olderCursor }: Pick<SessionState, "messages" | "olderCursor">) {
  const { activeRun } = useChat();
  const rows = messages.filter(({ inTranscript }) => inTranscript);
  const sending = messages.filter(({ state }) => state === "SENDING");
  const { scroller, content, atEnd, toEnd } = useStickToEnd();
  const olderPages = useOlderPages(scroller, rows, olderCursor);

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
          <Virtualizer data={rows} scrollRef={scroller} bufferSize={600} itemSize={120} {...olderPages}>
            {(message) => <MessageRow key={message.id} message={message} />}
          </Virtualizer>
          {sending.map((message) => (
            <SendingMessage key={message.id} message={message} />
          ))}
          <TurnStatus />
          {rows.length + sending.length === 0 && !activeRun && (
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
