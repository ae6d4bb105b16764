import { useSession } from "gql-server-client/react";
import { useMemo } from "react";
import { useLocation } from "wouter";

import { chatClient } from "@/api/chatClient";
import { SessionHeader } from "@/sessions/SessionHeader";
import { NotFound, Pending } from "@/ui/states";

import { Composer } from "./Composer";
import { MessageElsewhere } from "./MessageElsewhere";
import { useSummary } from "./Summary";
import { Transcript } from "./Transcript";
import { useAddress } from "./useAddress";
import { ChatContext } from "./useChat";
import { Waiting } from "./Waiting";

/** With `messageId`, it opens at that message. Otherwise it opens at its end. */
export function Chat({ id, messageId }: { id: string; messageId: string | undefined }) {
  const [, navigate] = useLocation();
  const store = chatClient.session(id);
  const chat = useSession(chatClient, id);
  const { found, lookAgain } = useAddress(store, messageId);
  const summary = useSummary(chat);
  const { runs, activeRun, subagentMessages } = chat;
  const takenOver = chat.session?.takenOver ?? false;
  const forStaff = chat.interrupts.length > 0 && chat.interrupts.every((interrupt) => interrupt.forStaff);
  const scope = useMemo(
    () => ({ store, runs, activeRun, subagentMessages, takenOver, forStaff }),
    [store, runs, activeRun, subagentMessages, takenOver, forStaff],
  );
  if (chat.status === "gone") return <NotFound noun="session" back="/" />;
  if (chat.status !== "ready") return <Pending error={chat.error} />;

  const toLatest = () => navigate(`/sessions/${id}`, { replace: true });
  function send(ifBusy?: "STEER") {
    if (messageId) toLatest();
    return chat.sendDraft({ ifBusy });
  }
  const isOnItsWay = messageId ? !found : Boolean(chat.newerCursor);
  return (
    <ChatContext value={scope}>
      {chat.session && <SessionHeader session={chat.session} />}
      {isOnItsWay ? (
        <Pending />
      ) : (
        <Transcript key={messageId} chat={chat} summary={summary} markedId={messageId} onLatest={toLatest} />
      )}
      <div className="dock">
        {found && !found.inTranscript && <MessageElsewhere {...found} onSelected={lookAgain} />}
        <Waiting interrupts={chat.interrupts} messages={chat.messages} />
        <Composer
          chat={chat}
          placeholder={activeRun ? "Queue a follow-up…" : "Write a message…"}
          onSend={() => send()}
          onSteer={activeRun?.status === "RUNNING" ? () => send("STEER") : undefined}
        />
      </div>
    </ChatContext>
  );
}
