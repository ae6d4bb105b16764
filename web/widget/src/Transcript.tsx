import { type Run, type SessionState, type SessionStore, turnEndingOf } from "gql-server-client";
import { Clock, UserRound } from "lucide";
import { useLayoutEffect, useRef } from "preact/hooks";

import { Icon, Notice } from "./controls";
import { focusComposer } from "./hooks";
import { InterruptCard } from "./InterruptCard";
import { Markdown } from "./Markdown";
import { MessageRow } from "./MessageRow";
import type { Ready } from "./Panel";
import { runErrorText, useWords } from "./words";

export function Transcript({ client, session, chat }: Ready & { chat: SessionState }) {
  const words = useWords();
  const scroller = useRef<HTMLDivElement>(null);
  const messages = chat.messages.filter(({ role, state }) => role !== "SYSTEM" && state !== "DRAFT");
  const asking = chat.interrupts.find(({ forStaff, kind }) => !forStaff && kind !== "CLIENT_TOOL");
  const lastSentId = messages.findLast(({ role }) => role === "USER")?.id;

  // Its style puts the scroller's origin at the end, so it stays there by itself while a reply grows.
  useLayoutEffect(() => scroller.current?.scrollTo({ top: 0 }), [lastSentId, asking?.id]);

  return (
    <div class="scroller" ref={scroller} role="log" aria-label={words.conversation} tabIndex={0}>
      <div class="transcript">
        {chat.olderCursor ? (
          <button type="button" class="button earlier" onClick={() => void session.loadOlder()}>
            {words.earlier}
          </button>
        ) : (
          words.greeting && (
            <div class="said">
              <Markdown text={words.greeting} />
            </div>
          )
        )}
        {messages.map((message) => (
          <MessageRow key={message.id} message={message} client={client} session={session} />
        ))}
        {asking && <InterruptCard key={asking.id} interrupt={asking} session={session} />}
        <TurnStatus chat={chat} session={session} />
      </div>
    </div>
  );
}

/** What the conversation waits for, or why its latest turn ended early. */
function TurnStatus({ chat, session }: { chat: SessionState; session: SessionStore }) {
  const words = useWords();
  const { activeRun, interrupts, messages } = chat;
  const { takenOver, needsStaff } = chat.session ?? {};
  const last = messages.findLast(({ inTranscript }) => inTranscript);
  const { failed, stopped } = turnEndingOf(takenOver || last?.fromStaff ? { runs: [], activeRun } : chat);
  const lastPart = last?.state === "STREAMING" ? last.parts.at(-1) : undefined;
  const showsWork =
    (lastPart?.__typename === "TextPart" && lastPart.text) ||
    (lastPart?.__typename === "ToolCallPart" && lastPart.status === "RUNNING");

  const retry = ({ id }: Run) => (
    <button
      type="button"
      class="button"
      onClick={({ currentTarget }) => {
        focusComposer(currentTarget);
        void session.retry(id);
      }}
    >
      {words.retry}
    </button>
  );

  return (
    <>
      {activeRun && activeRun.status !== "INTERRUPTED" && !showsWork && (
        <div class="said dots" role="img" aria-label={words.working}>
          <i />
          <i />
          <i />
        </div>
      )}
      {activeRun?.lastError && <p class="aside">{words.retrying}</p>}
      {failed.map((run) => (
        <Notice key={run.id} isError>
          {runErrorText(words, run.error?.code)} {retry(run)}
        </Notice>
      ))}
      {stopped && (
        <Notice>
          {words.stopped} {retry(stopped)}
        </Notice>
      )}
      {!activeRun && last?.finishReason === "LENGTH" && <p class="aside">{words.cut}</p>}
      {interrupts.some(({ forStaff }) => forStaff) && (
        <p class="aside">
          <Icon icon={Clock} /> {words.staffApproval}
        </p>
      )}
      {(takenOver || needsStaff) && (
        <p class="aside">
          <Icon icon={UserRound} /> {takenOver ? words.takenOver : words.needsStaff}
        </p>
      )}
    </>
  );
}
