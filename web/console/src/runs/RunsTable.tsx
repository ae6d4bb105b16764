import { Link } from "wouter";

import type { RunsQuery } from "@/api/generated";
import { titleOf } from "@/sessions/labels";
import { duration, tokens } from "@/ui/format";
import { StatusBadge } from "@/ui/StatusBadge";
import { Time } from "@/ui/Time";

import { canRetry, timesOf } from "./lifecycle";
import { RetryButton } from "./RetryButton";
import { RunLink } from "./RunLink";
import { useNow } from "./useNow";

export function RunsTable({ runs, onRetried }: { runs: RunsQuery["runs"]["nodes"]; onRetried: () => unknown }) {
  const now = useNow();
  return (
    <table className="runs-table">
      <thead>
        <tr>
          <th>Run</th>
          <th>Session</th>
          <th>Status</th>
          <th>Created</th>
          <th>Took</th>
          <th>Tokens</th>
        </tr>
      </thead>
      <tbody>
        {runs.map((run) => {
          const { started, finished } = timesOf(run, now);
          return (
            <tr key={run.id}>
              <td>
                <RunLink run={run} />
              </td>
              <td>
                <Link href={`/sessions/${run.session.id}`} className="truncate">
                  {titleOf(run.session)}
                </Link>
                {run.error && <p className="run-error">{run.error.message}</p>}
              </td>
              <td>
                <div className="buttons">
                  <StatusBadge status={run.status} />
                  {run.status === "FAILED" && canRetry(run) && <RetryButton runId={run.id} onRetried={onRetried} />}
                </div>
              </td>
              <td>
                <Time value={run.createdAt} />
              </td>
              <td>{run.attempt > 1 ? `${run.attempt} attempts` : run.startedAt && duration(finished - started)}</td>
              <td>{run.usage && tokens(run.usage)}</td>
            </tr>
          );
        })}
      </tbody>
    </table>
  );
}
