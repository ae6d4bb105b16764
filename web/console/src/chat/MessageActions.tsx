import type { Message } from "gql-server-client";
import { Activity, ChevronLeft, ChevronRight, GitFork, Link } from "lucide-react";
import type { ReactNode } from "react";
import { useLocation } from "wouter";

import { messageHref } from "@/sessions/labels";
import { CopyButton, IconButton } from "@/ui/Button";

import { textOf } from "./text";
import { useChat, useIsFixed } from "./useChat";

interface Props {
  message: Message;
  /** Shown also while the pointer is elsewhere. */
  lasting?: ReactNode;
  children: ReactNode;
}

export function MessageActions({ message, lasting, children }: Props) {
  const [, navigate] = useLocation();
  const { store } = useChat();
  const runId = message.run?.id;
  const address = `#${messageHref(store.getState().id ?? "", message.id)}`;
  const fork = async () => navigate(`/sessions/${await store.fork(message.id)}`);
  return (
    <footer className="message-actions">
      {message.alternativeCount > 1 && <AlternativeSwitch message={message} />}
      {lasting}
      <div className="on-hover">
        <CopyButton label="Copy message" text={textOf(message)} />
        {children}
        <CopyButton icon={Link} label="Copy link" text={new URL(address, location.href).href} />
        <IconButton icon={GitFork} label="Fork from here" onClick={fork} />
        {runId && <IconButton icon={Activity} label="Show run" onClick={() => navigate(`/runs/${runId}`)} />}
      </div>
    </footer>
  );
}

function AlternativeSwitch({ message }: { message: Message }) {
  const { store, activeRun } = useChat();
  const locked = useIsFixed(message) || Boolean(activeRun);
  const { id, alternativeIndex: index, alternativeCount: count } = message;
  const select = (target: number) => store.selectAlternative(id, target);
  return (
    <div className="alternatives" role="group" aria-label="Alternatives">
      <IconButton
        icon={ChevronLeft}
        label="Previous alternative"
        disabled={locked || index === 0}
        onClick={() => select(index - 1)}
      />
      {index + 1} / {count}
      <IconButton
        icon={ChevronRight}
        label="Next alternative"
        disabled={locked || index === count - 1}
        onClick={() => select(index + 1)}
      />
    </div>
  );
}
