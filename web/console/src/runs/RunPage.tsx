import { useMutation } from "@apollo/client/react";
import { isUnfinished } from "gql-server-client";
import { CircleStop, CornerLeftUp } from "lucide-react";
import { useCallback } from "react";
import { Link } from "wouter";

import { CancelRunDocument } from "@/api/generated";
import { useLiveRead } from "@/api/live";
import { useReview } from "@/chat/useReview";
import { Verdicts } from "@/chat/Verdicts";
import { JsonBlock } from "@/markdown/CodeBlock";
import { titleOf } from "@/sessions/labels";
import { useRole } from "@/shell/viewer";
import { Button } from "@/ui/Button";
import { Facts } from "@/ui/Facts";
import { duration, tokens, unlessEmpty } from "@/ui/format";
import { Notice } from "@/ui/Notice";
import { Page } from "@/ui/Page";
import { NotFound, Pending } from "@/ui/states";
import { StatusBadge } from "@/ui/StatusBadge";
import { Time } from "@/ui/Time";
import { ownerHref } from "@/usage/ownerHref";

import { canRetry, KIND_LABELS, timesOf, transcriptHref } from "./lifecycle";
import { readRun } from "./readRun";
import { RetryButton } from "./RetryButton";
import { RunTree } from "./RunTree";
import { useNow } from "./useNow";

export function RunPage({ id }: { id: string }) {
  const now = useNow();
  const role = useRole();
  const isAdmin = role === "ADMIN";
  const { data, error } = useLiveRead(useCallback(() => readRun(id), [id]));
  const [cancel] = useMutation(CancelRunDocument, { variables: { id } });
  const review = useReview(role === "USER" ? undefined : data?.run.session.id);
  if (data === undefined) return <Pending error={error} />;
  if (data === null) return <NotFound noun="run" back="/runs" />;

  const { run, callerId, tree } = data;
  const { agent, session } = run;
  const { created, started, took } = timesOf(run, now);
  const subtitle = (
    <>
      <StatusBadge status={run.status} />
      <Link href={transcriptHref(run)} className="truncate">
        {titleOf(session)}
      </Link>
    </>
  );
  const actions = (
    <>
      {canRetry(run) && <RetryButton runId={id} />}
      {isUnfinished(run) && role !== "STAFF" && (
        <Button icon={CircleStop} onClick={() => cancel()}>
          Stop
        </Button>
      )}
    </>
  );
  const customer = isAdmin ? <Link href={ownerHref(session.owner)}>{session.owner}</Link> : session.owner;
  const verdicts = review?.verdicts.filter(({ runId }) => tree.some((node) => node.run.id === runId)) ?? [];
  const facts = {
    Customer: role !== "USER" && session.owner !== "" && customer,
    Created: <Time value={run.createdAt} exact />,
    Waited: duration(started - created),
    Took: run.startedAt && duration(took),
    "Until it was retried": run.idleSeconds > 0 && duration(1000 * run.idleSeconds),
    Attempts: run.attempt,
    Tokens: run.usage ? tokens(run.usage) : "Not reported",
    Model: run.fallbackModel ?? run.agentSnapshot?.model,
    Agent: isAdmin && agent && !agent.deleted && (
      <Link href={`/agents/${agent.id}`}>
        {agent.name}
        {run.agentVersion && `, version ${run.agentVersion}`}
      </Link>
    ),
  };
  return (
    <Page title={`${agent?.name ?? run.name} · ${KIND_LABELS[run.kind]}`} back="/runs" {...{ subtitle, actions }}>
      {run.error && (
        <Notice tone="danger" title="This run failed">
          {run.error.message} <code>{run.error.code}</code>
        </Notice>
      )}
      {run.lastError && (
        <Notice tone="warning" title="The last attempt failed">
          {run.lastError.message}{" "}
          {run.nextAttemptAt && (
            <>
              Next attempt: <Time value={run.nextAttemptAt} exact />
            </>
          )}
        </Notice>
      )}
      <Facts facts={facts} />
      <div className="section-head">
        <h2>Timeline</h2>
        {callerId && (
          <Link href={`/runs/${callerId}`} className="button">
            <CornerLeftUp /> The run that started it
          </Link>
        )}
      </div>
      <RunTree nodes={tree} now={now} />
      <Verdicts verdicts={verdicts} />
      <JsonBlock label="Output" value={run.output} />
      <JsonBlock label="The session’s present state" value={unlessEmpty(session.state)} />
    </Page>
  );
}
