import { useSession } from "gql-server-client/react";
import { useMemo } from "react";

import { chatClient } from "@/api/chatClient";
import { SessionHeader } from "@/sessions/SessionHeader";
import { NotFound, Pending } from "@/ui/states";

import { Composer } from "./Composer";
import { InterruptCard } from "./InterruptCard";
import { QueuedMessage } from "./QueuedMessage";
import { Transcript } from "./Transcript";
import { ChatContext } from "./useChat";

export function Chat({ id }: { id: string }) {
  const chat = useSession(chatClient, id);
  const { runs, activeRun, subagentMessages } = chat;
  const scope = useMemo(
    () => ({ store: chatClient.session(id), runs, activeRun, subagentMessages }),
    [id, runs, activeRun, subagentMessages],
  );
  if (chat.status === "gone") return <NotFound noun="session" back="/" />;
  if (chat.status !== "ready") return <Pending error={chat.error} />;

  const queued = chat.messages.filter(({ state }) => state === "QUEUED");
  return (
    <ChatContext value={scope}>
      {chat.session && <SessionHeader session={chat.session} />}
      <Transcript messages={chat.messages} olderCursor={chat.olderCursor} />
      <div className="dock">
        <div className="waiting">
          {chat.interrupts.map((interrupt) => (
            <InterruptCard key={interrupt.id} interrupt={interrupt} />
          ))}
          {queued.length > 0 && (
            <ul className="queue" aria-label="Queued messages">
              {queued.map((message) => (
                <QueuedMessage key={message.id} message={message} />
              ))}
            </ul>
          )}
        </div>
        <Composer
          text={chat.draft}
          placeholder={activeRun ? "Queue a follow-up…" : "Write a message…"}
          onChange={chat.setDraft}
          onSend={chat.sendDraft}
          onStop={activeRun && chat.stop}
        />
      </div>
    </ChatContext>
  );
}
