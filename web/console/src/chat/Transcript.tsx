import type { SessionState } from "gql-server-client";
import { ArrowDown, MessageSquare } from "lucide-react";
import { useEffect, useEffectEvent, useLayoutEffect, useRef, useState } from "react";
import { Virtualizer } from "virtua";

import { SEARCH_KEY } from "@/sessions/labels";
import { Button } from "@/ui/Button";
import { useKept } from "@/ui/kept";
import { EmptyState } from "@/ui/states";

import { markMatches } from "./markMatches";
import { MessageRow } from "./MessageRow";
import { SendingMessage } from "./SendingMessage";
import { SummaryMark } from "./SummaryMark";
import { TurnStatus } from "./TurnStatus";
import { useChat } from "./useChat";
import { usePages } from "./usePages";
import { useStickToEnd } from "./useStickToEnd";
import type { Summary } from "./useSummary";

/** How far below the top of the view a match in a long message is shown. */
const MATCH_DEPTH_PX = 160;

interface TranscriptProps {
  chat: Pick<SessionState, "messages" | "olderCursor" | "newerCursor">;
  summary: Summary;
  /** The message to open at, in place of the end. */
  markedId: string | undefined;
  /** Asks for the end, while that is not loaded. */
  onLatest: () => void;
}

export function Transcript({ chat, summary, markedId, onLatest }: TranscriptProps) {
  const { messages, newerCursor } = chat;
  const { activeRun } = useChat();
  const rows = messages.filter(({ inTranscript }) => inTranscript);
  const sending = messages.filter(({ state }) => state === "SENDING");
  const marked = rows.findIndex(({ id }) => id === markedId);
  const { scroller, content, atEnd, toEnd } = useStickToEnd({ startsAtEnd: marked < 0, hasEnd: !newerCursor });
  const pages = usePages(scroller, rows, chat);

  const showMarked = useEffectEvent(() => marked >= 0 && pages.ref.current?.scrollToIndex(marked, { offset: -48 }));
  useLayoutEffect(() => void showMarked(), []);

  const [search = ""] = useKept<string>(SEARCH_KEY);
  const [markedRow, setMarkedRow] = useState<HTMLElement | null>(null);
  const hasShownMatch = useRef(false);
  const showMatch = useEffectEvent((depth: number) => {
    if (!hasShownMatch.current && depth > MATCH_DEPTH_PX)
      pages.ref.current?.scrollToIndex(marked, { offset: depth - MATCH_DEPTH_PX });
    hasShownMatch.current = true;
  });
  useEffect(() => {
    if (markedRow) showMatch(markMatches(markedRow, search));
  }, [markedRow, search]);

  // A row that is being typed in stays, however far a reply pushes it out of view.
  const [typedInId, setTypedInId] = useState<string>();
  const typedIn = rows.findIndex(({ id }) => id === typedInId);

  const lastSent = sending.at(-1)?.id;
  useEffect(() => {
    if (lastSent) toEnd();
  }, [lastSent, toEnd]);

  // A reader who has kept their place at the end, by unfolding or switching something there, follows the next reply.
  const followIfAtEnd = useEffectEvent(() => atEnd && !newerCursor && toEnd());
  const runId = activeRun?.id;
  useEffect(() => {
    if (runId) followIfAtEnd();
  }, [runId]);

  return (
    <div className="transcript">
      <div ref={scroller} className="transcript-scroll" role="region" aria-label="Transcript" tabIndex={0}>
        <div ref={content}>
          <Virtualizer
            data={rows}
            scrollRef={scroller}
            bufferSize={600}
            itemSize={120}
            keepMounted={typedIn < 0 ? undefined : [typedIn]}
            {...pages}
          >
            {(message) => (
              <div
                key={message.id}
                ref={message.id === markedId ? setMarkedRow : undefined}
                onFocus={({ target }) => target instanceof HTMLTextAreaElement && setTypedInId(message.id)}
                onBlur={() => document.hasFocus() && setTypedInId(undefined)}
                aria-current={message.id === markedId || undefined}
              >
                <MessageRow message={message} />
                {summary?.summary && message.sequence === summary.summarizedThroughSequence && (
                  <SummaryMark text={summary.summary} />
                )}
              </div>
            )}
          </Virtualizer>
          {sending.map((message) => (
            <SendingMessage key={message.id} message={message} />
          ))}
          {!newerCursor && <TurnStatus last={sending.at(-1) ?? rows.at(-1)} />}
          {rows.length + sending.length === 0 && !activeRun && (
            <EmptyState icon={MessageSquare} title="Nothing said yet">
              Write the first message below.
            </EmptyState>
          )}
        </div>
      </div>
      {(!atEnd || newerCursor) && (
        <Button className="to-end" icon={ArrowDown} onClick={newerCursor ? onLatest : toEnd}>
          Latest
        </Button>
      )}
    </div>
  );
}
