import { useMutation } from "@apollo/client/react";
import { Pencil, X } from "lucide-react";
import { useState } from "react";

import { DeleteMessageDocument, EditMessageDocument } from "@/api/generated";
import { IconButton } from "@/ui/Button";
import { StatusBadge } from "@/ui/StatusBadge";

import { MessageEditor } from "./MessageEditor";
import { textOf, useMessage } from "./useMessage";

export function QueuedMessage({ id }: { id: string }) {
  const message = useMessage(id);
  const [editing, setEditing] = useState(false);
  const [edit] = useMutation(EditMessageDocument);
  const [withdraw] = useMutation(DeleteMessageDocument, { variables: { id } });
  if (!message) return null;
  const save = (content: string) => edit({ variables: { id, content } });
  return (
    <li>
      {editing ? (
        <MessageEditor text={textOf(message)} submitLabel="Save" onSave={save} onClose={() => setEditing(false)} />
      ) : (
        <>
          <StatusBadge status="QUEUED" />
          <span className="truncate">{textOf(message)}</span>
          <IconButton icon={Pencil} label="Edit" onClick={() => setEditing(true)} />
          <IconButton icon={X} label="Withdraw" onClick={() => withdraw()} />
        </>
      )}
    </li>
  );
}
