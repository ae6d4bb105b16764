import { useMutation } from "@apollo/client/react";
import { useState } from "react";
import { Link, useLocation } from "wouter";

import { DeleteMemoryDocument, EraseOwnerDocument, OwnerDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { titleOf } from "@/sessions/labels";
import { ConfirmButton } from "@/ui/ConfirmButton";
import { DeleteButton } from "@/ui/DeleteButton";
import { count } from "@/ui/format";
import { Page } from "@/ui/Page";
import { Pager } from "@/ui/Pager";
import { Pending } from "@/ui/states";
import { StatusBadge } from "@/ui/StatusBadge";
import { Time } from "@/ui/Time";
import { showSuccess } from "@/ui/toast";

import { UsageCharts } from "./UsageCharts";

export function OwnerPage({ owner }: { owner: string }) {
  const [, navigate] = useLocation();
  const [cursors, setCursors] = useState<string[]>([]);
  const { data, error } = useLive(OwnerDocument, { owner, after: cursors.at(-1) });
  const [deleteMemory] = useMutation(DeleteMemoryDocument);
  const [eraseOwner] = useMutation(EraseOwnerDocument, { variables: { owner } });
  if (!data) return <Pending error={error} />;

  const { sessions, memories } = data;
  async function erase() {
    const erased = (await eraseOwner()).data?.eraseOwner;
    if (!erased?.found) throw new Error(`There is no owner “${owner}”, so nothing was erased. Check the spelling.`);
    showSuccess(`${owner} is erased, with ${count(erased.sessions, "session")}.`);
    navigate("/usage");
  }
  const eraser = (
    <ConfirmButton
      label="Erase"
      question={`Erase ${owner}?`}
      consequence={`All that is theirs is deleted for good: ${count(sessions.totalCount, "session")}, and their notes, files and schedules.`}
      onConfirm={erase}
    />
  );
  return (
    <Page title={owner} subtitle="Owner" back="/usage" actions={eraser}>
      <div className="section-head">
        <h2>{count(sessions.totalCount, "session")}</h2>
      </div>
      <ul className="rows" aria-label="Their sessions">
        {sessions.nodes.map((session) => (
          <li key={session.id} className="record">
            <Link href={`/sessions/${session.id}`} className="record-text truncate">
              {titleOf(session)}
            </Link>
            <StatusBadge status={session.status} />
            <Time value={session.activeAt} />
          </li>
        ))}
      </ul>
      <Pager
        cursors={cursors}
        older={sessions.pageInfo.hasNextPage && sessions.pageInfo.endCursor}
        onChange={setCursors}
      />
      <div className="section-head">
        <h2>What agents remember</h2>
      </div>
      {memories.length === 0 && <p className="hint">No agent has kept a note on this owner.</p>}
      <ul className="rows" aria-label="Notes">
        {memories.map(({ id, text, createdAt }) => (
          <li key={id} className="record">
            <p className="record-text plain-text">{text}</p>
            <Time value={createdAt} />
            <div className="buttons">
              <DeleteButton
                label="Delete note"
                consequence="Agents are no longer told this."
                onDelete={() => deleteMemory({ variables: { id } })}
              />
            </div>
          </li>
        ))}
      </ul>
      <UsageCharts owner={owner} />
    </Page>
  );
}
