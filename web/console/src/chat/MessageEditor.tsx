import type { Message } from "gql-server-client";
import { type ReactNode, useState } from "react";

import { Form } from "@/ui/Form";
import { kept, useKept } from "@/ui/kept";
import { showSuccess } from "@/ui/toast";

import { submitOnEnter } from "./submitOnEnter";
import { textOf } from "./text";
import { useChat } from "./useChat";

interface Edit {
  text: string;
  isOpen: boolean;
}

/** An edit outlives its row, which goes when it scrolls out of view or when a queued message joins the transcript. */
export function useMessageEdit(message: Message) {
  const key = `message:${message.id}`;
  const [edit, setEdit] = useKept<Edit>(key);
  const [wantsFocus, setWantsFocus] = useState(false);
  const text = edit?.text ?? textOf(message);
  return {
    text,
    wantsFocus,
    isOpen: edit?.isOpen ?? false,
    isSetAside: edit?.isOpen === false,
    /** The text as it is at the time of the call. */
    latestText: () => (kept(key) as Edit | undefined)?.text,
    open: () => {
      setWantsFocus(true);
      setEdit({ text, isOpen: true });
    },
    change: (text: string) => setEdit({ text, isOpen: edit?.isOpen ?? false }),
    setAside: () => setEdit(text === textOf(message) ? undefined : { text, isOpen: false }),
    discard: () => setEdit(undefined),
  };
}

interface MessageEditorProps {
  edit: ReturnType<typeof useMessageEdit>;
  submitLabel: string;
  onSave: (text: string) => Promise<unknown>;
  /** Whether the message can be edited again once it is saved. If not, what was typed meanwhile goes to the composer. */
  staysEditable?: boolean;
  notice?: ReactNode;
}

export function MessageEditor({ edit, submitLabel, onSave, staysEditable, notice }: MessageEditorProps) {
  const { store } = useChat();
  const { text } = edit;
  async function save() {
    await onSave(text);
    const latest = edit.latestText() ?? text;
    if (latest !== text) {
      if (staysEditable) return;
      store.setDraft([store.getState().draft, latest].filter(Boolean).join("\n\n"));
      showSuccess("It was sent without what you typed meanwhile. That text is in the message box.");
    }
    edit.discard();
  }
  return (
    <div className="message-editor">
      <Form submitLabel={submitLabel} notice={notice} onSubmit={save} onCancel={edit.discard}>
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
