import type { Message } from "gql-server-client";
import { useState } from "react";

import { Form } from "@/ui/Form";
import { useKept } from "@/ui/kept";

import { submitOnEnter } from "./submitOnEnter";
import { textOf } from "./text";

interface Edit {
  text: string;
  isOpen: boolean;
}

/** An edit outlives its row, which goes when it scrolls out of view or when a queued message joins the transcript. */
export function useMessageEdit(message: Message) {
  const [edit, setEdit] = useKept<Edit>(`message:${message.id}`);
  const [wantsFocus, setWantsFocus] = useState(false);
  const text = edit?.text ?? textOf(message);
  return {
    text,
    wantsFocus,
    isOpen: edit?.isOpen ?? false,
    isSetAside: edit?.isOpen === false,
    open: () => {
      setWantsFocus(true);
      setEdit({ text, isOpen: true });
    },
    change: (text: string) => setEdit({ text, isOpen: true }),
    setAside: () => setEdit(text === textOf(message) ? undefined : { text, isOpen: false }),
    discard: () => setEdit(undefined),
  };
}

interface MessageEditorProps {
  edit: ReturnType<typeof useMessageEdit>;
  submitLabel: string;
  onSave: (text: string) => Promise<unknown>;
}

export function MessageEditor({ edit, submitLabel, onSave }: MessageEditorProps) {
  const { text } = edit;
  return (
    <div className="message-editor">
      <Form submitLabel={submitLabel} onSubmit={() => onSave(text).then(edit.discard)} onCancel={edit.discard}>
        <textarea
          aria-label="Edited message"
          value={text}
          required
          autoFocus={edit.wantsFocus}
          onFocus={({ target }) => target.setSelectionRange(text.length, text.length)}
          onChange={(event) => edit.change(event.target.value)}
          onKeyDown={(event) => (event.key === "Escape" ? edit.setAside() : submitOnEnter(event))}
        />
      </Form>
    </div>
  );
}
