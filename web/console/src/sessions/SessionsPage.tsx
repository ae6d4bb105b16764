import { Chat } from "@/chat/Chat";

import { NewSession } from "./NewSession";
import { SessionsPane } from "./SessionsPane";

/** A phone shows one side at a time: the list without an `id`, the chat with one. */
export function SessionsPage({ id, messageId }: { id: string | undefined; messageId?: string }) {
  return (
    <div className="sessions-page" data-side={id ? "chat" : "list"}>
      <SessionsPane currentId={id} currentMessageId={messageId} />
      <div className="chat">
        {id && id !== "new" ? <Chat key={id} id={id} messageId={messageId} /> : <NewSession />}
      </div>
    </div>
  );
}
