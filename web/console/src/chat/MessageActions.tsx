import { useApolloClient, useMutation } from "@apollo/client/react";
import { Activity, ChevronLeft, ChevronRight, GitFork } from "lucide-react";
import type { ReactNode } from "react";
import { useLocation } from "wouter";

import {
  AlternativesDocument,
  type ChatMessageFragment,
  ForkSessionDocument,
  SelectMessageDocument,
} from "@/api/generated";
import { CopyButton, IconButton } from "@/ui/Button";

import { useChat } from "./useChat";
import { textOf } from "./useMessage";

export function MessageActions({ message, children }: { message: ChatMessageFragment; children: ReactNode }) {
  const [, navigate] = useLocation();
  const [forkSession] = useMutation(ForkSessionDocument, { variables: { messageId: message.id } });
  const runId = message.run?.id;
  async function fork() {
    const { data } = await forkSession();
    if (data) navigate(`/sessions/${data.forkSession.session.id}`);
  }
  return (
    <footer className="message-actions">
      {message.alternativeCount > 1 && <AlternativeSwitch message={message} />}
      <div className="on-hover">
        <CopyButton label="Copy message" text={textOf(message)} />
        {children}
        <IconButton icon={GitFork} label="Fork from here" onClick={fork} />
        {runId && <IconButton icon={Activity} label="Show run" onClick={() => navigate(`/runs/${runId}`)} />}
      </div>
    </footer>
  );
}

function AlternativeSwitch({ message }: { message: ChatMessageFragment }) {
  const client = useApolloClient();
  const busy = Boolean(useChat().activeRun);
  const { id, alternativeIndex: index, alternativeCount: count } = message;
  async function select(target: number) {
    const { data } = await client.query({ query: AlternativesDocument, variables: { id }, fetchPolicy: "no-cache" });
    const chosen = data?.message?.alternatives[target];
    if (chosen) await client.mutate({ mutation: SelectMessageDocument, variables: { id: chosen.id } });
  }
  return (
    <div className="alternatives" role="group" aria-label="Alternatives">
      <IconButton
        icon={ChevronLeft}
        label="Previous alternative"
        disabled={busy || index === 0}
        onClick={() => select(index - 1)}
      />
      {index + 1} / {count}
      <IconButton
        icon={ChevronRight}
        label="Next alternative"
        disabled={busy || index === count - 1}
        onClick={() => select(index + 1)}
      />
    </div>
  );
}
