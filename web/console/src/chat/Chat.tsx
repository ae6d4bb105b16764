import { useSession } from "gql-server-client/react";
import { lazy, Suspense, useMemo } from "react";
import { useLocation } from "wouter";

import { chatClient } from "@/api/chatClient";
import { useStaffReply } from "@/inbox/useStaffReply";
import { SessionHeader } from "@/sessions/SessionHeader";
import { useIsAdmin, useIsStaff, useSubject } from "@/shell/viewer";
import { count } from "@/ui/format";
import { Notice } from "@/ui/Notice";
import { NotFound, Pending } from "@/ui/states";

import { Composer } from "./Composer";
import { MessageElsewhere } from "./MessageElsewhere";
import { useAddress } from "./useAddress";
import { ChatContext } from "./useChat";
import { useSummary } from "./useSummary";

// These two bring the Markdown parser. The composer does not wait for them, so no key press is lost meanwhile.
const Transcript = lazy(async () => ({ default: (await import("./Transcript")).Transcript }));
const Waiting = lazy(async () => ({ default: (await import("./Waiting")).Waiting }));

/** With `messageId`, it opens at that message. Otherwise it opens at its end. */
export function Chat({ id, messageId }: { id: string; messageId?: string }) {
  const [, navigate] = useLocation();
  const store = chatClient.session(id);
  const chat = useSession(chatClient, id);
  const { found, lookAgain } = useAddress(store, messageId);
  const summary = useSummary(chat);
  const staffReply = useStaffReply(id, store, chat);
  const { runs, activeRun, subagentMessages } = chat;
  const takenOver = chat.session?.takenOver ?? false;
  const isStaff = useIsStaff();
  const isOwn = useSubject() === chat.session?.owner && !isStaff;
  const forStaff = chat.interrupts.length > 0 && chat.interrupts.every((interrupt) => interrupt.forStaff);
  const lastStaffReply = chat.messages.findLast(({ fromStaff, inTranscript }) => fromStaff && inTranscript);
  const fixedThrough = useIsAdmin() ? undefined : isStaff ? Infinity : (lastStaffReply?.sequence ?? undefined);
  const scope = useMemo(
    () => ({ store, runs, activeRun, subagentMessages, takenOver, isOwn, forStaff, fixedThrough }),
    [store, runs, activeRun, subagentMessages, takenOver, isOwn, forStaff, fixedThrough],
  );
  if (chat.status === "gone") return <NotFound noun="session" back="/" />;
  if (chat.status !== "ready") return <Pending error={chat.error} />;

  const toLatest = () => navigate(`/sessions/${id}`, { replace: true });
  async function send(ifBusy?: "STEER") {
    if (messageId) toLatest();
    return staffReply.ownsDraft ? staffReply.send() : chat.sendDraft({ ifBusy });
  }
  const isOnItsWay = messageId ? !found : Boolean(chat.newerCursor);
  return (
    <ChatContext value={scope}>
      {chat.session && <SessionHeader session={chat.session} />}
      {isOnItsWay ? (
        <Pending />
      ) : (
        <Suspense fallback={<Pending />}>
          <Transcript key={messageId} chat={chat} summary={summary} markedId={messageId} onLatest={toLatest} />
        </Suspense>
      )}
      <div className="dock">
        {found && !found.inTranscript && <MessageElsewhere {...found} onSelected={lookAgain} />}
        <Suspense>
          <Waiting interrupts={chat.interrupts} messages={chat.messages} />
        </Suspense>
        {staffReply.sendingCount > 0 && (
          <Notice tone="neutral">Sending {count(staffReply.sendingCount, "answer")}…</Notice>
        )}
        <Composer
          chat={chat}
          placeholder={
            staffReply.ownsDraft ? "Answer as staff…" : activeRun ? "Queue a follow-up…" : "Write a message…"
          }
          onSend={() => send()}
          onSteer={activeRun?.status === "RUNNING" && !isStaff ? () => send("STEER") : undefined}
        />
      </div>
    </ChatContext>
  );
}
