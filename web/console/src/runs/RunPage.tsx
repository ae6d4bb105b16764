import { useMutation, useQuery } from "@apollo/client/react";
import { isUnfinished } from "gql-server-client";
import { CircleStop, CornerLeftUp } from "lucide-react";
import { Link } from "wouter";

import { CancelRunDocument, RunDocument } from "@/api/generated";
import { titleOf } from "@/sessions/labels";
import { Button } from "@/ui/Button";
import { duration, tokens } from "@/ui/format";
import { Notice } from "@/ui/Notice";
import { Page } from "@/ui/Page";
import { NotFound, Pending } from "@/ui/states";
import { StatusBadge } from "@/ui/StatusBadge";
import { Time } from "@/ui/Time";

import { canRetry, KIND_LABELS, POLLING, timesOf } from "./lifecycle";
import { RetryButton } from "./RetryButton";
import { RunTree } from "./RunTree";
import { useNow } from "./useNow";

export function RunPage({ id }: { id: string }) {
  const now = useNow();
  const { data, error, refetch } = useQuery(RunDocument, { variables: { id }, fetchPolicy: "no-cache", ...POLLING });
  const [cancel] = useMutation(CancelRunDocument, { variables: { id } });
  if (!data) return <Pending error={error} />;
  const { run } = data;
  if (!run) return <NotFound noun="run" back="/runs" />;

  const { created, started, finished } = timesOf(run, now);
  const caller = run.parent ?? run.origin;
  const subtitle = (
    <>
      <StatusBadge status={run.status} />
      <Link href={`/sessions/${run.session.id}`} className="truncate">
        {titleOf(run.session)}
      </Link>
    </>
  );
  const actions = (
    <>
      {canRetry(run) && <RetryButton runId={id} onRetried={() => refetch()} />}
      {isUnfinished(run) && (
        <Button icon={CircleStop} onClick={() => cancel().then(() => refetch())}>
          Stop
        </Button>
      )}
    </>
  );
  const facts = {
    Created: <Time value={run.createdAt} exact />,
    Waited: duration(started - created),
    Took: duration(finished - started),
    Attempts: run.attempt,
    Tokens: run.usage ? tokens(run.usage) : "Not reported",
  };
  return (
    <Page title={`${run.agent?.name ?? run.name} · ${KIND_LABELS[run.kind]}`} back="/runs" {...{ subtitle, actions }}>
      {run.error && (
        <Notice tone="danger" title={run.error.code}>
          {run.error.message}
        </Notice>
      )}
      <dl className="facts">
        {Object.entries(facts).map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
      <div className="section-head">
        <h2>Subagents and hand-offs</h2>
        {caller && (
          <Link href={`/runs/${caller.id}`} className="button">
            <CornerLeftUp /> The run that started it
          </Link>
        )}
      </div>
      <RunTree run={run} now={now} />
    </Page>
  );
}
