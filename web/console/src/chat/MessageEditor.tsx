import { useState } from "react";

import { Form } from "@/ui/Form";

import { submitOnEnter } from "./submitOnEnter";

interface MessageEditorProps {
  text: string;
  submitLabel: string;
  onSave: (text: string) => Promise<unknown>;
  onClose: () => void;
}

export function MessageEditor({ text, submitLabel, onSave, onClose }: MessageEditorProps) {
  const [draft, setDraft] = useState(text);
  return (
    <div className="message-editor">
      <Form submitLabel={submitLabel} onSubmit={() => onSave(draft).then(onClose)} onCancel={onClose}>
        <textarea
          aria-label="Edited message"
          value={draft}
          required
          autoFocus
          onFocus={({ target }) => target.setSelectionRange(draft.length, draft.length)}
          onChange={(event) => setDraft(event.target.value)}
          onKeyDown={(event) => (event.key === "Escape" ? onClose() : submitOnEnter(event))}
        />
      </Form>
    </div>
  );
}
