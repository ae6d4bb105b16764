import type { Run } from "gql-server-client";

import { RetryButton } from "@/runs/RetryButton";
import { Notice } from "@/ui/Notice";

import { useChat } from "./useChat";

/** What the latest turn is doing, or why it ended early. */
export function TurnStatus() {
  const { runs, activeRun } = useChat();
  const kept = runs.filter((run) => !run.dropped);
  const chain = kept.slice(kept.findLastIndex((run) => run.kind === "TURN"));
  const stopped = chain.find((run) => run.status === "ABORTED");
  return (
    <div className="message turn-status">
      <p role="status" className="activity" data-working={activeRun?.status === "RUNNING"}>
        {activeRun && activityOf(activeRun)}
      </p>
      {!activeRun && chain.map((run) => run.status === "FAILED" && <Failure key={run.id} run={run} />)}
      {!activeRun && stopped && (
        <Notice tone="neutral" actions={<RetryButton runId={stopped.id} />}>
          This reply was stopped.
        </Notice>
      )}
    </div>
  );
}

function activityOf(run: Run) {
  const name = run.agent?.name ?? run.name;
  if (run.status === "INTERRUPTED") return `${name} is waiting for you`;
  if (run.status === "QUEUED" && !run.startedAt) return "Waiting for a worker…";
  return run.attempt > 1 ? `${name} is working (attempt ${run.attempt})…` : `${name} is working…`;
}

function Failure({ run }: { run: Run }) {
  return (
    <Notice tone="danger" title={`${run.agent?.name ?? run.name} failed`} actions={<RetryButton runId={run.id} />}>
      {run.error?.message} <code>{run.error?.code}</code>
    </Notice>
  );
}
