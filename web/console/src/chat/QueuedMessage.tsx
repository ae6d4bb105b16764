import type { Message } from "gql-server-client";
import { Pencil, X } from "lucide-react";

import { IconButton } from "@/ui/Button";
import { StatusBadge } from "@/ui/StatusBadge";

import { MessageEditor, useMessageEdit } from "./MessageEditor";
import { textOf } from "./text";
import { useChat } from "./useChat";

export function QueuedMessage({ message }: { message: Message }) {
  const { store, isUser } = useChat();
  const edit = useMessageEdit(message);
  const save = (content: string) => store.editMessage(message.id, content);
  return (
    <li>
      {edit.isOpen ? (
        <MessageEditor edit={edit} submitLabel="Save" onSave={save} />
      ) : (
        <>
          <StatusBadge status="QUEUED" />
          <span className="truncate">{textOf(message) || "Files"}</span>
          {edit.isSetAside && <span className="tag">Unsaved edit</span>}
          {isUser && (
            <>
              <IconButton icon={Pencil} label="Edit" onClick={edit.open} />
              <IconButton icon={X} label="Withdraw" onClick={() => store.deleteMessage(message.id)} />
            </>
          )}
        </>
      )}
    </li>
  );
}
