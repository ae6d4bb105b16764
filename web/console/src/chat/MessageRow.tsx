import type { Message } from "gql-server-client";
import { FlaskConical, Pencil, RefreshCw, Settings2 } from "lucide-react";
import { memo, use } from "react";
import { useLocation } from "wouter";

import { stepHref } from "@/experiments/steps";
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
import { useChat, useIsFixed, useRearranges } from "./useChat";
import { ReviewContext } from "./useReview";
import { Verdicts } from "./Verdicts";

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
  const { store, activeRun, runs, takenOver, isUser, customer } = useChat();
  const rearranges = useRearranges();
  const name = isUser ? "You" : customer || "User";
  const relay = customer && !message.sender && message.author !== customer && message.author;
  const isFixed = useIsFixed(message);
  const edit = useMessageEdit(message);
  const text = textOf(message);
  const resend = (content: string) => store.resend(message.id, content);
  // The latest turn's failure is shown at the end, where it can be retried.
  const latestTurn = runs.findLast((run) => run.kind === "TURN" && !run.dropped);
  const failure = message.run?.id !== latestTurn?.id && !message.run?.dropped && message.run?.error;

  return (
    <article className="message" data-role="USER" aria-label={name}>
      {!isUser && (
        <p className="hint sent-by">
          {name}
          {relay && `, sent by ${relay}`} · <Time value={message.createdAt} />
        </p>
      )}
      <MessageFiles message={message} />
      {edit.isOpen ? (
        <MessageEditor edit={edit} submitLabel="Resend" onSave={resend} />
      ) : (
        text && <p className="bubble">{text}</p>
      )}
      {edit.isSetAside && <span className="tag">Unsaved edit</span>}
      {failure && <p className="hint">Not answered: {failure.message}</p>}
      <MessageActions message={message}>
        {rearranges && (
          <IconButton
            icon={Pencil}
            label="Edit"
            disabled={Boolean(activeRun) || takenOver || isFixed}
            onClick={edit.open}
          />
        )}
      </MessageActions>
    </article>
  );
}

function Reply({ message }: { message: Message }) {
  const [, navigate] = useLocation();
  const { store, activeRun, takenOver, role } = useChat();
  const rearranges = useRearranges();
  const isFixed = useIsFixed(message);
  const name = message.fromStaff ? (message.author ?? "Staff") : (message.agent?.name ?? "Assistant");
  const { run, agent } = message;
  const verdicts = use(ReviewContext)?.verdicts.filter(({ runId }) => runId === run?.id) ?? [];
  const note = message.finishReason === "LENGTH" ? "Cut short" : STATE_NOTES[message.state];
  return (
    <article className="message" data-role="ASSISTANT" aria-label={name} aria-busy={message.state === "STREAMING"}>
      <header className="byline">
        <Avatar name={name} avatar={message.agent?.avatar} />
        <strong>{name}</strong>
        <Time value={message.createdAt} />
        {message.fromStaff && message.author && <span className="tag">Staff</span>}
        {message.run?.kind === "HANDOFF" && <span className="tag">Hand-off</span>}
        {note && <span className="tag">{note}</span>}
        {message.run?.fallbackModel && (
          <span className="hint truncate">Answered by {message.run.fallbackModel}, a fallback</span>
        )}
      </header>
      <Parts message={message} />
      <Verdicts verdicts={verdicts} />
      <RatingNotes message={message} />
      {message.state !== "STREAMING" && (
        <MessageActions message={message} lasting={<Rating message={message} />}>
          {rearranges && (
            <IconButton
              icon={RefreshCw}
              label="Regenerate"
              disabled={Boolean(activeRun) || takenOver || isFixed || message.agent?.deleted}
              onClick={() => store.regenerate(message.id)}
            />
          )}
          {role === "ADMIN" && agent && !agent.deleted && !message.fromStaff && (
            <IconButton
              icon={FlaskConical}
              label="Make a case"
              onClick={() => navigate(stepHref(agent.id, "cases", message.id))}
            />
          )}
        </MessageActions>
      )}
    </article>
  );
}
