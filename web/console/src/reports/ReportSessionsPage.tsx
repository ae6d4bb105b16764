import { MessagesSquare } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";

import { CountedSessionsDocument, LabelledSessionsDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { titleOf } from "@/sessions/labels";
import { Page } from "@/ui/Page";
import { Pager } from "@/ui/Pager";
import { EmptyState, Pending } from "@/ui/states";
import { Time } from "@/ui/Time";
import { startOfPeriod } from "@/usage/periods";

import { reportHref, selectionFrom } from "./selection";

/** The sessions behind one bar of a report. */
export function ReportSessionsPage(parts: { id: string; days: string; version: string; label?: string }) {
  const { id, days, version, label } = selectionFrom(parts);
  const [cursors, setCursors] = useState<string[]>([]);
  const variables = { id, version, from: new Date(startOfPeriod(days)).toISOString(), after: cursors.at(-1) };
  const counted = useLive(CountedSessionsDocument, label ? undefined : variables);
  const labelled = useLive(LabelledSessionsDocument, label && { ...variables, ...label });
  const { data, error } = label ? labelled : counted;
  const page = counted.data?.agentReport.countedSessions ?? labelled.data?.agentReport.labels[0]?.sessions;
  const covered = [
    version ? `Version ${version}` : "All versions",
    `last ${days} days`,
    label && "labelled by a model",
  ];
  return (
    <Page
      title={label ? `${label.name}: ${label.value}` : "Sessions"}
      subtitle={covered.filter(Boolean).join(" · ")}
      back={reportHref({ id, days, version: label && version })}
    >
      {!data && <Pending error={error} />}
      {data && !page?.nodes.length && (
        <EmptyState icon={MessagesSquare} title="No sessions">
          A session counts under the version that first answered in it. One that was deleted stays in the counts.
        </EmptyState>
      )}
      <ul className="rows" aria-label="Sessions">
        {page?.nodes.map((session) => (
          <li key={session.id} className="record">
            <div className="record-text">
              <Link href={`/sessions/${session.id}`} className="truncate">
                {titleOf(session)}
              </Link>
              <p className="hint truncate">{session.owner}</p>
            </div>
            <Time value={session.createdAt} />
          </li>
        ))}
      </ul>
      <Pager cursors={cursors} older={page?.pageInfo.hasNextPage && page.pageInfo.endCursor} onChange={setCursors} />
    </Page>
  );
}
