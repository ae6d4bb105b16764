import type { Chat } from "gql-server-client/react";
import { ArrowUp, CircleStop, CornerDownRight, Paperclip } from "lucide-react";
import { type ClipboardEvent, type ReactNode, type SubmitEvent, useEffect, useEffectEvent, useRef } from "react";

import { chatClient } from "@/api/chatClient";
import { useIsStaff } from "@/shell/viewer";
import { Button, IconButton } from "@/ui/Button";
import { askBeforeUnload, askBeforeUnloadDuring, keep, kept } from "@/ui/kept";
import { Settling } from "@/ui/Settling";
import { showError } from "@/ui/toast";

import { DraftFiles } from "./Files";
import { submitOnEnter } from "./submitOnEnter";
import { useDroppedFiles } from "./useDroppedFiles";

interface ComposerProps {
  chat: Chat;
  placeholder: string;
  onSend: () => Promise<unknown>;
  onSteer?: () => Promise<unknown>;
  children?: ReactNode;
}

export function Composer({ chat, placeholder, onSend, onSteer, children }: ComposerProps) {
  const { draft, draftFiles, activeRun } = chat;
  const input = useRef<HTMLTextAreaElement>(null);
  const picker = useRef<HTMLInputElement>(null);
  const attach = (files: Iterable<File>) => chat.setDraftFiles([...draftFiles, ...files]);
  const isDropping = useDroppedFiles(attach);
  const isEmpty = !draft.trim() && draftFiles.length === 0;
  const isStaff = useIsStaff();
  useKeptDraft(chat);

  function sendBy(send: () => Promise<unknown>) {
    if (isEmpty) return;
    input.current?.focus();
    askBeforeUnloadDuring(send()).catch(showError);
  }

  function submit(event: SubmitEvent) {
    event.preventDefault();
    sendBy(onSend);
  }

  function paste(event: ClipboardEvent) {
    const { files, types } = event.clipboardData;
    // Word and Excel put a picture of the copied text beside it.
    if (files.length === 0 || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    attach(files);
  }

  return (
    <form className="composer" data-dropping={isDropping} onSubmit={submit}>
      <DraftFiles files={draftFiles} onChange={chat.setDraftFiles} />
      <textarea
        ref={input}
        aria-label="Message"
        placeholder={isDropping ? "Drop files to attach them" : placeholder}
        rows={1}
        value={draft}
        autoFocus={matchMedia("(pointer: fine)").matches}
        onChange={(event) => chat.setDraft(event.target.value)}
        onKeyDown={submitOnEnter}
        onPaste={paste}
      />
      <div className="composer-bar">
        <div className="composer-options">
          <IconButton icon={Paperclip} label="Attach files" onClick={() => picker.current?.click()} />
          <input
            ref={picker}
            type="file"
            multiple
            hidden
            onChange={({ target }) => {
              attach(target.files ?? []);
              target.value = "";
            }}
          />
          {children ?? (
            <span className="hint truncate wide-only">Start with @handle to address an agent or a team</span>
          )}
        </div>
        {onSteer && !isEmpty && (
          <Button icon={CornerDownRight} title="The agent reads it at its next step" onClick={() => sendBy(onSteer)}>
            Steer
          </Button>
        )}
        {activeRun && !isStaff && (
          <Settling subject={activeRun.id}>
            <Button icon={CircleStop} onClick={chat.stop}>
              Stop
            </Button>
          </Settling>
        )}
        <Button
          type="submit"
          className="icon-only"
          variant="primary"
          icon={ArrowUp}
          aria-label="Send"
          disabled={isEmpty}
        />
      </div>
    </form>
  );
}

/** The client package holds a draft in memory. This lets it outlast a reload, and asks about what can't. */
function useKeptDraft({ id, draft, setDraft }: Chat) {
  const key = `composer:${id ?? "new"}`;
  const restore = useEffectEvent(() => draft || setDraft((kept(key) as string | undefined) ?? ""));
  useEffect(() => void restore(), [key]);
  useEffect(() => keep(key, draft || undefined), [key, draft]);
  useEffect(() => {
    const store = chatClient.session(id);
    askBeforeUnload(store, () => store.getState().draftFiles.length > 0);
  }, [id]);
}
