import type { Message } from "gql-server-client";
import { Pencil, X } from "lucide-react";
import { useState } from "react";

import { IconButton } from "@/ui/Button";
import { StatusBadge } from "@/ui/StatusBadge";

import { MessageEditor } from "./MessageEditor";
import { textOf } from "./text";
import { useChat } from "./useChat";

export function QueuedMessage({ message }: { message: Message }) {
  const { store } = useChat();
  const [editing, setEditing] = useState(false);
  const save = (content: string) => store.editMessage(message.id, content);
  return (
    <li>
      {editing ? (
        <MessageEditor text={textOf(message)} submitLabel="Save" onSave={save} onClose={() => setEditing(false)} />
      ) : (
        <>
          <StatusBadge status="QUEUED" />
          <span className="truncate">{textOf(message)}</span>
          <IconButton icon={Pencil} label="Edit" onClick={() => setEditing(true)} />
          <IconButton icon={X} label="Withdraw" onClick={() => store.deleteMessage(message.id)} />
        </>
      )}
    </li>
  );
}
