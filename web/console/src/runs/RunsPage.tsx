import { useQuery } from "@apollo/client/react";
import { Activity } from "lucide-react";
import { useState } from "react";

import { errorMessage } from "@/api/errors";
import { RunsDocument, type RunStatus } from "@/api/generated";
import { POLLING } from "@/api/live";
import { useKept } from "@/ui/kept";
import { Notice } from "@/ui/Notice";
import { Page } from "@/ui/Page";
import { Pager } from "@/ui/Pager";
import { EmptyState, Pending } from "@/ui/states";
import { lookOf } from "@/ui/status";
import { StatusBadge } from "@/ui/StatusBadge";

import { RunsTable } from "./RunsTable";

const STATUSES: RunStatus[] = ["QUEUED", "RUNNING", "INTERRUPTED", "COMPLETED", "FAILED", "ABORTED"];

export function RunsPage() {
  const [status, setStatus] = useKept<RunStatus>("runs shown");
  const [cursors, setCursors] = useState<string[]>([]);
  const { data, previousData, error, refetch } = useQuery(RunsDocument, {
    variables: { status, before: cursors.at(-1) },
    fetchPolicy: "no-cache",
    ...POLLING,
  });
  const shown = data ?? previousData;
  if (!shown) return <Pending error={error} />;

  const { nodes, pageInfo } = shown.runs;
  function filter(picked: RunStatus) {
    setStatus(picked === status ? undefined : picked);
    setCursors([]);
  }
  return (
    <Page title="Runs" subtitle="Every turn, hand-off and subagent call, newest first.">
      {error && (
        <Notice tone="warning" title="This list may be out of date">
          {errorMessage(error)}
        </Notice>
      )}
      <div className="stats" role="group" aria-label="Filter by status">
        {STATUSES.map((each) => (
          <button key={each} type="button" className="stat" aria-pressed={each === status} onClick={() => filter(each)}>
            <StatusBadge status={each} />
            <strong>{(shown.queueCounts.find((row) => row.status === each)?.count ?? 0).toLocaleString()}</strong>
          </button>
        ))}
      </div>
      {nodes.length > 0 ? (
        <RunsTable runs={nodes.toReversed()} onRetried={() => refetch()} />
      ) : (
        <EmptyState icon={Activity} title={status ? `No runs marked “${lookOf(status).label}”` : "No runs yet"}>
          {status ? "Choose the count again to see all runs." : "Send a message in a session, and its run shows here."}
        </EmptyState>
      )}
      <Pager cursors={cursors} older={pageInfo.hasPreviousPage && pageInfo.startCursor} onChange={setCursors} />
    </Page>
  );
}
