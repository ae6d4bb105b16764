import { ArrowUp, CircleStop } from "lucide-react";
import { type ReactNode, type SubmitEvent, useEffect, useRef, useState } from "react";
import { v4 as uuid } from "uuid";

import { Button } from "@/ui/Button";
import { showError } from "@/ui/toast";

import { submitOnEnter } from "./submitOnEnter";

/** What was typed and not sent, so that it is still there on coming back. */
const drafts = new Map<string, string>();

interface ComposerProps {
  draftKey: string;
  placeholder: string;
  onSend: (id: string, content: string) => Promise<unknown>;
  onStop?: () => Promise<unknown>;
  children?: ReactNode;
}

export function Composer({ draftKey, placeholder, onSend, onStop, children }: ComposerProps) {
  const [text, setText] = useState(drafts.get(draftKey) ?? "");
  useEffect(() => void drafts.set(draftKey, text), [draftKey, text]);
  const input = useRef<HTMLTextAreaElement>(null);
  // Sending a failed message again reuses its id, in case only the response was lost.
  const failed = useRef<{ id: string; content: string }>(null);
  // One at a time, so that quick messages are stored in the order typed.
  const previous = useRef<Promise<unknown>>(Promise.resolve());

  function send(event: SubmitEvent) {
    event.preventDefault();
    if (!text.trim()) return;
    const message = failed.current?.content === text ? failed.current : { id: uuid(), content: text };
    failed.current = null;
    setText("");
    input.current?.focus();
    previous.current = previous.current
      .then(() => onSend(message.id, message.content))
      .catch((error: unknown) => {
        failed.current = message;
        const restored = (typed?: string) => (typed ? `${message.content}\n${typed}` : message.content);
        // By now the writer may have gone to another session.
        if (input.current) setText(restored);
        else drafts.set(draftKey, restored(drafts.get(draftKey)));
        showError(error);
      });
  }

  return (
    <form className="composer" onSubmit={send}>
      <textarea
        ref={input}
        aria-label="Message"
        placeholder={placeholder}
        rows={1}
        value={text}
        autoFocus={matchMedia("(pointer: fine)").matches}
        onChange={(event) => setText(event.target.value)}
        onKeyDown={submitOnEnter}
      />
      <div className="composer-bar">
        <div className="composer-options">
          {children ?? <span className="hint wide-only">Start with @handle to address an agent or a team</span>}
        </div>
        {onStop && (
          <Button icon={CircleStop} onClick={onStop}>
            Stop
          </Button>
        )}
        <Button
          type="submit"
          className="icon-only"
          variant="primary"
          icon={ArrowUp}
          aria-label="Send"
          disabled={!text.trim()}
        />
      </div>
    </form>
  );
}
