import { type Interrupt, questionOf, type SessionState } from "gql-server-client";
import { ArrowUp, FileText, Paperclip, Square, X } from "lucide";
import { useLayoutEffect, useRef } from "preact/hooks";

import { Icon, IconButton } from "./controls";
import { focusComposer } from "./hooks";
import type { Ready } from "./Panel";
import { fill, useWords } from "./words";

function wantsText(interrupt: Interrupt) {
  const { toolServer, schema } = questionOf(interrupt);
  return interrupt.kind === "QUESTION" && !interrupt.forStaff && !toolServer && !schema;
}

export function Composer({ session, agent, chat }: Ready & { chat: SessionState }) {
  const words = useWords();
  const box = useRef<HTMLTextAreaElement>(null);
  const picker = useRef<HTMLInputElement>(null);
  const { draft, draftFiles, activeRun } = chat;
  const isEmpty = !draft.trim() && draftFiles.length === 0;
  const attach = (files: Iterable<File>) => session.setDraftFiles([...session.getState().draftFiles, ...files]);

  useLayoutEffect(() => {
    if (!box.current) return;
    box.current.style.height = "";
    if (draft && box.current.scrollHeight) box.current.style.height = `${box.current.scrollHeight}px`;
  }, [draft]);

  function send(event: Event) {
    event.preventDefault();
    const { draft: text, draftFiles: files, interrupts } = session.getState();
    // As a message, the answer would wait for ever behind the run that asks.
    const asking = files.length === 0 && text.trim() && interrupts.find(wantsText);
    if (asking) {
      session.setDraft("");
      session.resolve(asking.id, { response: text }).catch(() => session.setDraft(text + session.getState().draft));
    } else void session.sendDraft({ agentId: agent?.id });
    if (!box.current) return;
    // At once, or the next key would bring the sent text back before the next frame is drawn.
    box.current.value = session.getState().draft;
    box.current.focus();
  }

  function onKeyDown(event: KeyboardEvent) {
    // A touch keyboard has no Shift+Enter, so there Enter breaks the line.
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing && !matchMedia("(pointer: coarse)").matches)
      send(event);
  }

  function onPaste(event: ClipboardEvent) {
    // Office programs put a picture of the copied text beside it.
    if (!event.clipboardData?.files.length || event.clipboardData.types.includes("text/plain")) return;
    event.preventDefault();
    attach(event.clipboardData.files);
  }

  return (
    <form class="composer" onSubmit={send}>
      {draftFiles.length > 0 && (
        <ul class="files">
          {draftFiles.map((file, index) => (
            <li class="file" key={index}>
              <Icon icon={FileText} />
              <span class="truncate">{file.name}</span>
              <IconButton
                icon={X}
                label={fill(words.removeFile, file.name)}
                onClick={({ currentTarget }) => {
                  focusComposer(currentTarget);
                  session.setDraftFiles(draftFiles.toSpliced(index, 1));
                }}
              />
            </li>
          ))}
        </ul>
      )}
      <input
        ref={picker}
        type="file"
        multiple
        hidden
        onChange={({ currentTarget }) => {
          attach(currentTarget.files ?? []);
          currentTarget.value = "";
        }}
      />
      <IconButton icon={Paperclip} label={words.attach} onClick={() => picker.current?.click()} />
      <textarea
        ref={box}
        rows={1}
        dir="auto"
        aria-label={words.message}
        placeholder={words.placeholder}
        value={draft}
        onInput={({ currentTarget }) => session.setDraft(currentTarget.value)}
        onKeyDown={onKeyDown}
        onPaste={onPaste}
      />
      {activeRun && (
        <IconButton
          icon={Square}
          label={words.stop}
          class="icon-button stop"
          onClick={({ currentTarget, detail: clicks }) => {
            // The second half of a double click on Send lands here.
            if (clicks > 1) return;
            focusComposer(currentTarget);
            void session.stop();
          }}
        />
      )}
      {!(activeRun && isEmpty) && (
        <IconButton icon={ArrowUp} label={words.send} type="submit" class="icon-button send" disabled={isEmpty} />
      )}
    </form>
  );
}
