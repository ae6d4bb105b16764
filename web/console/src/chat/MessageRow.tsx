import type { Message } from "gql-server-client";
import { Pencil, RefreshCw, Settings2, X } from "lucide-react";
import { memo } from "react";

import { Avatar } from "@/ui/Avatar";
import { IconButton } from "@/ui/Button";
import { Time } from "@/ui/Time";

import { MessageFiles } from "./Files";
import { Fold } from "./Fold";
import { MessageActions } from "./MessageActions";
import { MessageEditor, useMessageEdit } from "./MessageEditor";
import { Parts } from "./Parts";
import { Rating, RatingNotes } from "./Rating";
import { textOf } from "./text";
import { useChat, useIsFixed } from "./useChat";

const STATE_NOTES: Partial<Record<Message["state"], string>> = {
  DRAFT: "Draft",
  ABORTED: "Stopped",
  INVALID: "Unfinished",
};

export const MessageRow = memo(function MessageRow({ message }: { message: Message }) {
  if (message.role === "USER") return <UserMessage message={message} />;
  if (message.role === "ASSISTANT") return <Reply message={message} />;
  return (
    <article className="message" aria-label="System">
      <Fold icon={<Settings2 />} title="System message">
        <p className="plain-text">{textOf(message)}</p>
      </Fold>
    </article>
  );
});

function UserMessage({ message }: { message: Message }) {
  const { store, activeRun, runs, takenOver } = useChat();
  const isFixed = useIsFixed(message);
  const edit = useMessageEdit(message);
  const text = textOf(message);
  const resend = (content: string) => store.resend(message.id, content);
  // The latest turn's failure is shown at the end, where it can be retried.
  const latestTurn = runs.findLast((run) => run.kind === "TURN" && !run.dropped);
  const failure = message.run?.id !== latestTurn?.id && !message.run?.dropped && message.run?.error;

  return (
    <article className="message" data-role="USER" aria-label="You">
      <MessageFiles message={message} />
      {edit.isOpen ? (
        <MessageEditor edit={edit} submitLabel="Resend" onSave={resend} />
      ) : (
        text && <p className="bubble">{text}</p>
      )}
      {edit.isSetAside && <span className="tag">Unsaved edit</span>}
      {failure && <p className="hint">Not answered: {failure.message}</p>}
      <MessageActions message={message}>
        <IconButton
          icon={Pencil}
          label="Edit"
          disabled={Boolean(activeRun) || takenOver || isFixed}
          onClick={edit.open}
        />
      </MessageActions>
    </article>
  );
}

function Reply({ message }: { message: Message }) {
  const { store, activeRun, takenOver } = useChat();
  const isFixed = useIsFixed(message);
  const name = message.fromStaff ? "Staff" : (message.agent?.name ?? "Assistant");
  const { run } = message;
  const hasPendingCalls = message.parts.some((part) => part.__typename === "ToolCallPart" && part.status === "PENDING");
  const note = message.finishReason === "LENGTH" ? "Cut short" : STATE_NOTES[message.state];
  return (
    <article className="message" data-role="ASSISTANT" aria-label={name} aria-busy={message.state === "STREAMING"}>
      <header className="byline">
        <Avatar name={name} avatar={message.agent?.avatar} />
        <strong>{name}</strong>
        <Time value={message.createdAt} />
        {message.run?.kind === "HANDOFF" && <span className="tag">Hand-off</span>}
        {note && <span className="tag">{note}</span>}
        {message.run?.fallbackModel && (
          <span className="hint truncate">Answered by {message.run.fallbackModel}, a fallback</span>
        )}
      </header>
      <Parts message={message} />
      <RatingNotes message={message} />
      {message.state !== "STREAMING" && (
        <MessageActions message={message} lasting={<Rating message={message} />}>
          <IconButton
            icon={RefreshCw}
            label="Regenerate"
            disabled={Boolean(activeRun) || takenOver || isFixed || message.agent?.deleted}
            onClick={() => store.regenerate(message.id)}
          />
          {run && hasPendingCalls && (
            <IconButton icon={X} label="Cancel pending calls" onClick={() => store.cancel(run.id)} />
          )}
        </MessageActions>
      )}
    </article>
  );
}
