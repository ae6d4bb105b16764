import { skipToken, useMutation, useQuery } from "@apollo/client/react";
import { Link } from "wouter";

import { errorMessage } from "@/api/errors";
import { MessageElsewhereDocument, SelectMessageDocument } from "@/api/generated";
import { Button } from "@/ui/Button";
import { Notice } from "@/ui/Notice";

import { useChat } from "./useChat";

interface Props {
  messageId: string;
  error?: unknown;
  onSelected: () => void;
}

/** Stands in for the message that the address names, when that is not in the transcript. */
export function MessageElsewhere({ messageId: id, error, onSelected }: Props) {
  const { activeRun } = useChat();
  const { data } = useQuery(
    MessageElsewhereDocument,
    error ? skipToken : { variables: { id }, fetchPolicy: "no-cache" },
  );
  const [select] = useMutation(SelectMessageDocument, { variables: { id } });
  if (error) return <Notice tone="warning">{errorMessage(error)}</Notice>;
  const message = data?.message;
  // One that is queued shows above the composer.
  if (!message || message.state === "QUEUED") return null;

  const subrun = message.run?.kind === "SUBAGENT" ? message.run : undefined;
  const action = subrun ? (
    <Link className="button" href={`/runs/${subrun.id}`}>
      Show run
    </Link>
  ) : (
    <Button disabled={Boolean(activeRun)} onClick={() => select().then(onSelected)}>
      Switch to that branch
    </Button>
  );
  return (
    <Notice tone="neutral" title={`This message is ${subrun ? "a subagent’s" : "on another branch"}`} actions={action}>
      <p className="plain-text passage-text" tabIndex={0}>
        {message.content}
      </p>
    </Notice>
  );
}
