import { ArrowUp, CircleStop } from "lucide-react";
import { type ReactNode, type SubmitEvent, useRef } from "react";

import { Button } from "@/ui/Button";
import { showError } from "@/ui/toast";

import { submitOnEnter } from "./submitOnEnter";

interface ComposerProps {
  text: string;
  placeholder: string;
  onChange: (text: string) => void;
  onSend: () => Promise<unknown>;
  onStop?: () => Promise<unknown>;
  children?: ReactNode;
}

export function Composer({ text, placeholder, onChange, onSend, onStop, children }: ComposerProps) {
  const input = useRef<HTMLTextAreaElement>(null);

  function send(event: SubmitEvent) {
    event.preventDefault();
    if (!text.trim()) return;
    input.current?.focus();
    onSend().catch(showError);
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
        onChange={(event) => onChange(event.target.value)}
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
