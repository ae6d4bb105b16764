import { Activity } from "lucide-react";

import { RunsDocument, type RunStatus } from "@/api/generated";
import { useLive } from "@/api/live";
import { useKept } from "@/ui/kept";
import { Page } from "@/ui/Page";
import { Pager } from "@/ui/Pager";
import { EmptyState, Pending } from "@/ui/states";
import { lookOf } from "@/ui/status";
import { StatusBadge } from "@/ui/StatusBadge";

import { RunsTable } from "./RunsTable";

const STATUSES: RunStatus[] = ["QUEUED", "RUNNING", "INTERRUPTED", "COMPLETED", "FAILED", "ABORTED"];

export function RunsPage() {
  const [status, setStatus] = useKept<RunStatus>("runs shown");
  const [cursors = [], setCursors] = useKept<string[]>("runs page");
  const before = cursors.at(-1);
  const { data: shown, error } = useLive(RunsDocument, { status, before });
  if (!shown) return <Pending error={error} />;

  const { nodes, pageInfo } = shown.runs;
  function filter(picked: RunStatus) {
    setStatus(picked === status ? undefined : picked);
    setCursors([]);
  }
  return (
    <Page
      title="Runs"
      subtitle={`Every turn, hand-off and subagent call, newest first.${before ? ` Page ${cursors.length + 1}.` : ""}`}
    >
      <div className="stats" role="group" aria-label="Filter by status">
        {STATUSES.map((each) => (
          <button key={each} type="button" className="stat" aria-pressed={each === status} onClick={() => filter(each)}>
            <StatusBadge status={each} />
            <strong>{(shown.queueCounts.find((row) => row.status === each)?.count ?? 0).toLocaleString()}</strong>
          </button>
        ))}
      </div>
      {nodes.length > 0 ? (
        <RunsTable runs={nodes.toReversed()} />
      ) : before ? (
        <p className="hint">No older runs are left.</p>
      ) : (
        <EmptyState icon={Activity} title={status ? `No runs marked “${lookOf(status).label}”` : "No runs yet"}>
          {status ? "Choose the count again to see all runs." : "Send a message in a session, and its run shows here."}
        </EmptyState>
      )}
      <Pager cursors={cursors} older={pageInfo.hasPreviousPage && pageInfo.startCursor} onChange={setCursors} />
    </Page>
  );
}
