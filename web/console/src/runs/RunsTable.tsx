import { Link } from "wouter";

import type { RunsQuery } from "@/api/generated";
import { titleOf } from "@/sessions/labels";
import { useSubject } from "@/shell/viewer";
import { duration, tokens } from "@/ui/format";
import { Settling } from "@/ui/Settling";
import { StatusBadge } from "@/ui/StatusBadge";
import { Time } from "@/ui/Time";

import { canRetry, timesOf, transcriptHref } from "./lifecycle";
import { RetryButton } from "./RetryButton";
import { RunLink } from "./RunLink";
import { useNow } from "./useNow";

export function RunsTable({ runs }: { runs: RunsQuery["runs"]["nodes"] }) {
  const now = useNow();
  const me = useSubject();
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
        {runs.map((run, row) => (
          <tr key={run.id}>
            <td>
              <RunLink run={run} />
            </td>
            <td>
              <Link href={transcriptHref(run)} className="truncate">
                {titleOf(run.session)}
              </Link>
              {run.session.owner !== me && <p className="hint truncate">{run.session.owner}</p>}
              {run.error && <p className="run-error">{run.error.message}</p>}
              {run.lastError && <p className="hint">To be tried again: {run.lastError.message}</p>}
            </td>
            <td>
              <div className="buttons">
                <StatusBadge status={run.status} />
                {run.status === "FAILED" && canRetry(run) && (
                  <Settling subject={String(row)}>
                    <RetryButton runId={run.id} />
                  </Settling>
                )}
              </div>
            </td>
            <td>
              <Time value={run.createdAt} />
            </td>
            <td>
              {run.startedAt && duration(timesOf(run, now).took)}
              {run.attempt > 1 && <p>{run.attempt} attempts</p>}
            </td>
            <td>{run.usage && tokens(run.usage)}</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
