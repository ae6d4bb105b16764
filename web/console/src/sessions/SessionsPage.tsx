import { MessagesSquare } from "lucide-react";

import { Chat } from "@/chat/Chat";
import { useIsStaff } from "@/shell/viewer";
import { PageHeader } from "@/ui/Page";
import { EmptyState } from "@/ui/states";

import { NewSession } from "./NewSession";
import { SessionsPane } from "./SessionsPane";

/** A phone shows one side at a time: the list without an `id`, the chat with one. */
export function SessionsPage({ id, messageId }: { id: string | undefined; messageId?: string }) {
  const withoutSession = useIsStaff() ? (
    <>
      <PageHeader title="Sessions" />
      <EmptyState icon={MessagesSquare} title="Pick a session">
        Those that wait for you are in the inbox.
      </EmptyState>
    </>
  ) : (
    <NewSession />
  );
  return (
    <div className="sessions-page" data-side={id ? "chat" : "list"}>
      <SessionsPane currentId={id} currentMessageId={messageId} />
      <div className="chat">
        {id && id !== "new" ? <Chat key={id} id={id} messageId={messageId} /> : withoutSession}
      </div>
    </div>
  );
}
