import { createChatClient } from "gql-server-client";
import { useSession } from "gql-server-client/react";
import { useMemo } from "react";

import { credential } from "@/api/credential";
import { Transcript } from "@/chat/Transcript";
import { ChatContext, useChatScope } from "@/chat/useChat";
import { ReviewContext } from "@/chat/useReview";
import { Waiting } from "@/chat/Waiting";
import { Pending } from "@/ui/states";

/** A session as its owner sees it. It has a connection of its own, on which the server hides what it hides from them. */
export function CustomerView({ id, owner }: { id: string; owner: string }) {
  const client = useMemo(
    () => createChatClient({ url: ".", token: credential ?? undefined, headers: { "X-View-As": owner } }),
    [owner],
  );
  const chat = useSession(client, id);
  const scope = useChatScope(client.session(id), chat, { role: "USER", subject: owner, showing: "preview" });
  if (chat.status !== "ready") return <Pending error={chat.error} />;
  return (
    <ChatContext value={scope}>
      <ReviewContext value={undefined}>
        <Transcript chat={chat} summary={undefined} markedId={undefined} onLatest={() => void chat.showLatest()} />
        <fieldset className="dock preview-dock" disabled>
          <Waiting interrupts={chat.interrupts} messages={chat.messages} />
        </fieldset>
      </ReviewContext>
    </ChatContext>
  );
}
