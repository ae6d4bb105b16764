import type { Message } from "gql-server-client";
import { Pencil, X } from "lucide-react";
import { useState } from "react";

import { IconButton } from "@/ui/Button";
import { keep, kept, useKept } from "@/ui/kept";
import { Notice } from "@/ui/Notice";
import { StatusBadge } from "@/ui/StatusBadge";

import { MessageEditor, useMessageEdit } from "./MessageEditor";
import { textOf } from "./text";
import { useChat } from "./useChat";

const EDITED_ID = "edited in the queue";

/** The messages that wait for their turn. One that is being edited stays here when its turn starts. */
export function Queue({ messages }: { messages: Message[] }) {
  const [editedId] = useKept<string>(EDITED_ID);
  const shown = messages.filter(({ id, state }) => state === "QUEUED" || id === editedId);
  if (shown.length === 0) return null;
  return (
    <ul className="queue" aria-label="Queued messages">
      {shown.map((message) => (
        <QueuedMessage key={message.id} message={message} isEdited={message.id === editedId} />
      ))}
    </ul>
  );
}

function QueuedMessage({ message, isEdited }: { message: Message; isEdited: boolean }) {
  const { store, isUser } = useChat();
  const edit = useMessageEdit(message);
  const [wantsFocus, setWantsFocus] = useState(false);
  const isQueued = message.state === "QUEUED";

  function open() {
    setWantsFocus(true);
    keep(EDITED_ID, message.id);
  }
  const andClose = (step: () => void) => () => {
    step();
    if (kept(EDITED_ID) === message.id) keep(EDITED_ID, undefined);
  };
  const tooLate = !isQueued && (
    <Notice tone="warning">Its turn has started, so the agent got it as it was. Your edit is not sent.</Notice>
  );
  return (
    <li>
      {isEdited ? (
        <MessageEditor
          edit={{ ...edit, wantsFocus, setAside: andClose(edit.setAside), discard: andClose(edit.discard) }}
          submitLabel={isQueued ? "Save" : "Send as a new message"}
          onSave={(text) => (isQueued ? store.editMessage(message.id, text) : store.send(text))}
          staysEditable={isQueued}
          notice={tooLate}
        />
      ) : (
        <>
          <StatusBadge status="QUEUED" />
          <span className="truncate">{textOf(message) || "Files"}</span>
          {edit.isSetAside && <span className="tag">Unsaved edit</span>}
          {isUser && (
            <>
              <IconButton icon={Pencil} label="Edit" onClick={open} />
              <IconButton icon={X} label="Withdraw" onClick={() => store.deleteMessage(message.id)} />
            </>
          )}
        </>
      )}
    </li>
  );
}
