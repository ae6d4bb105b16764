import { useMutation } from "@apollo/client/react";

import { CancelRunDocument } from "@/api/generated";
import { SessionHeader } from "@/sessions/SessionHeader";
import { NotFound, Pending } from "@/ui/states";

import { Composer } from "./Composer";
import { InterruptCard } from "./InterruptCard";
import { QueuedMessage } from "./QueuedMessage";
import { Transcript } from "./Transcript";
import { ChatContext, useLiveChat } from "./useChat";

export function Chat({ id }: { id: string }) {
  const chat = useLiveChat(id);
  const [cancelRun] = useMutation(CancelRunDocument);
  const { activeRun } = chat;
  if (chat.phase === "gone") return <NotFound noun="session" back="/" />;
  if (chat.phase === "loading" || chat.error) return <Pending error={chat.error} />;
  return (
    <ChatContext value={chat}>
      <SessionHeader id={id} />
      <Transcript />
      <div className="dock">
        <div className="waiting">
          {chat.interrupts.map((interrupt) => (
            <InterruptCard key={interrupt.id} interrupt={interrupt} />
          ))}
          {chat.queuedIds.length > 0 && (
            <ul className="queue" aria-label="Queued messages">
              {chat.queuedIds.map((messageId) => (
                <QueuedMessage key={messageId} id={messageId} />
              ))}
            </ul>
          )}
        </div>
        <Composer
          draftKey={id}
          placeholder={activeRun ? "Queue a follow-up…" : "Write a message…"}
          onSend={(messageId, content) => chat.actions.send(messageId, content)}
          onStop={activeRun && (() => cancelRun({ variables: { id: activeRun.id } }))}
        />
      </div>
    </ChatContext>
  );
}
