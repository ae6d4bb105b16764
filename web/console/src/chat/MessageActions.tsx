import type { Message } from "gql-server-client";
import { Activity, ChevronLeft, ChevronRight, GitFork, Link } from "lucide-react";
import { type ReactNode, useRef } from "react";
import { useLocation } from "wouter";

import { AlternativesDocument } from "@/api/generated";
import { readFresh } from "@/api/live";
import { messageHref } from "@/sessions/labels";
import { CopyButton, IconButton } from "@/ui/Button";
import { showError } from "@/ui/toast";

import { textOf } from "./text";
import { useChat, useIsFixed, useRearranges } from "./useChat";

interface Props {
  message: Message;
  /** Shown also while the pointer is elsewhere. */
  lasting?: ReactNode;
  children: ReactNode;
}

export function MessageActions({ message, lasting, children }: Props) {
  const [, navigate] = useLocation();
  const { store, isUser, showing } = useChat();
  if (showing === "preview") return null;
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
        {isUser && <IconButton icon={GitFork} label="Fork from here" onClick={fork} />}
        {runId && <IconButton icon={Activity} label="Show run" onClick={() => navigate(`/runs/${runId}`)} />}
      </div>
    </footer>
  );
}

/** For the user it selects another branch. For anyone else it only goes there to read. */
function AlternativeSwitch({ message }: { message: Message }) {
  const [, navigate] = useLocation();
  const { store, activeRun } = useChat();
  const selects = useRearranges();
  const locked = (useIsFixed(message) || Boolean(activeRun)) && selects;
  const { id, alternativeIndex: index, alternativeCount: count } = message;
  /** A second click may come before the first has shown. It goes on from there. */
  const last = useRef({ target: index, done: Promise.resolve() });

  async function read(target: number) {
    const other = (await readFresh(AlternativesDocument, { id })).message?.alternatives[target];
    if (other) navigate(messageHref(store.getState().id ?? "", other.id));
  }
  function step(by: number) {
    const target = last.current.target + by;
    if (target < 0 || target >= count) return;
    const done = last.current.done
      .then(() => (selects ? store.selectAlternative(id, target) : read(target)))
      .catch((error: unknown) => {
        last.current.target = index;
        showError(error);
      });
    last.current = { target, done };
  }
  return (
    <div className="alternatives" role="group" aria-label="Alternatives">
      <IconButton
        icon={ChevronLeft}
        label="Previous alternative"
        disabled={locked || index === 0}
        data-repeatable
        onClick={() => step(-1)}
      />
      {index + 1} / {count}
      <IconButton
        icon={ChevronRight}
        label="Next alternative"
        disabled={locked || index === count - 1}
        data-repeatable
        onClick={() => step(1)}
      />
    </div>
  );
}
