import { useMutation } from "@apollo/client/react";
import type { Message } from "gql-server-client";
import { Link } from "wouter";

import { errorMessage } from "@/api/errors";
import { MessageElsewhereDocument, SelectMessageDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { messageHref } from "@/sessions/labels";
import { Button } from "@/ui/Button";
import { Notice } from "@/ui/Notice";

import { useChat } from "./useChat";

/** How many messages `Message.branch` gives on each side. */
const BRANCH_REACH = 50;

interface Props {
  messageId: string;
  error?: unknown;
  branch: Message[];
  onSelected: () => void;
}

/** Says where the message is that the address names, when that is not in the transcript. */
export function MessageElsewhere({ error, ...props }: Props) {
  if (error) return <Notice tone="warning">{errorMessage(error)}</Notice>;
  return props.branch.length > 0 ? <OnBranch {...props} /> : <InSubagent id={props.messageId} />;
}

function OnBranch({ messageId: id, branch, onSelected }: Props) {
  const { store, activeRun, isUser } = useChat();
  const sessionId = store.getState().id ?? "";
  const [select] = useMutation(SelectMessageDocument, { variables: { id } });
  const place = branch.findIndex((message) => message.id === id);
  const readOn = (label: string, end: Message | undefined) =>
    end && (
      <Link className="button" href={messageHref(sessionId, end.id)}>
        {label}
      </Link>
    );
  const actions = (
    <>
      {readOn("Earlier", branch[place - BRANCH_REACH])}
      {readOn("Later", branch[place + BRANCH_REACH])}
      {isUser && (
        <Button disabled={Boolean(activeRun)} onClick={() => select().then(onSelected)}>
          Switch to this branch
        </Button>
      )}
      <Link className="button" href={`/sessions/${sessionId}`}>
        Back to the chat
      </Link>
    </>
  );
  return (
    <Notice tone="neutral" title="This message is on another branch" actions={actions}>
      Reading it changes nothing in the chat.
    </Notice>
  );
}

function InSubagent({ id }: { id: string }) {
  const message = useLive(MessageElsewhereDocument, { id }).data?.message;
  // One that is queued shows above the composer.
  if (message?.run?.kind !== "SUBAGENT") return null;
  const action = (
    <Link className="button" href={`/runs/${message.run.id}`}>
      Show run
    </Link>
  );
  return (
    <Notice tone="neutral" title="This message is a subagent’s" actions={action}>
      <p className="plain-text passage-text" tabIndex={0}>
        {message.content}
      </p>
    </Notice>
  );
}
