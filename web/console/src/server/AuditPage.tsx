import { ScrollText } from "lucide-react";
import { type SubmitEvent, useState } from "react";
import { Link } from "wouter";

import { useAgents } from "@/agents/useAgents";
import { AuditLogDocument, type AuditLogQuery } from "@/api/generated";
import { useLive } from "@/api/live";
import { Button } from "@/ui/Button";
import { TextField } from "@/ui/fields";
import { Pager } from "@/ui/Pager";
import { EmptyState, Pending } from "@/ui/states";
import { Time } from "@/ui/Time";
import { useDraft } from "@/ui/useDraft";

import { SetupPage } from "./SetupPage";

const NO_FILTERS = { actor: "", action: "", owner: "", targetId: "", firstDay: "", lastDay: "" };
const COMMON_ACTIONS = [
  "readSession",
  "callTool",
  "export",
  "updateAgent",
  "publishAgent",
  "createApiKey",
  "eraseOwner",
];

type Filters = typeof NO_FILTERS;

/** When a day began where the viewer is, or the day so many later. */
function startOf(day: string, later = 0) {
  if (!day) return null;
  const start = new Date(`${day}T00:00`);
  start.setDate(start.getDate() + later);
  return start.toJSON();
}

const toVariables = ({ actor, action, owner, targetId, firstDay, lastDay }: Filters) => ({
  actor: actor.trim() || null,
  action: action.trim() || null,
  owner: owner.trim() || null,
  targetId: targetId.trim() || null,
  from: startOf(firstDay),
  to: startOf(lastDay, 1),
});

export function AuditPage() {
  const { draft, bind, discard } = useDraft(NO_FILTERS, "audit filters");
  const [applied, setApplied] = useState(draft);
  const [cursors, setCursors] = useState<string[]>([]);
  const { data, error } = useLive(AuditLogDocument, { ...toVariables(applied), after: cursors.at(-1) });
  const { agents } = useAgents();
  const page = data?.auditEntries;
  const isFiltered = Object.values(applied).some(Boolean);

  function apply(filters: Filters) {
    setApplied(filters);
    setCursors([]);
  }
  function submit(event: SubmitEvent) {
    event.preventDefault();
    apply(draft);
  }
  function clear() {
    discard();
    apply(NO_FILTERS);
  }
  function narrow(name: keyof Filters, value: string) {
    bind(name).onChange(value);
    apply({ ...draft, [name]: value });
  }

  return (
    <SetupPage>
      <form className="filters" role="search" aria-label="Filters" onSubmit={submit}>
        <TextField label="Who" {...bind("actor")} />
        <TextField label="Action" list="audit-actions" {...bind("action")} />
        <TextField label="Customer" {...bind("owner")} />
        <TextField label="About" placeholder="An id" {...bind("targetId")} />
        <TextField label="First day" type="date" {...bind("firstDay")} />
        <TextField label="Last day" type="date" min={draft.firstDay} {...bind("lastDay")} />
        <div className="buttons">
          <Button type="submit">Filter</Button>
          <Button variant="plain" onClick={clear}>
            Clear
          </Button>
        </div>
        <datalist id="audit-actions">
          {[...new Set([...COMMON_ACTIONS, ...(page?.nodes.map(({ action }) => action) ?? [])])].map((action) => (
            <option key={action} value={action} />
          ))}
        </datalist>
      </form>
      {!page && <Pending error={error} />}
      {page?.nodes.length === 0 && (
        <EmptyState icon={ScrollText} title="No entries">
          {isFiltered
            ? "None matches these filters. Names must be given in full."
            : "What admins and staff do is recorded here, and so is every tool call that acts."}
        </EmptyState>
      )}
      <ul className="rows" aria-label="Audit log">
        {page?.nodes.map((entry) => (
          <Entry
            key={entry.id}
            entry={entry}
            agentName={agents?.find(({ id }) => id === entry.targetId)?.name}
            narrow={narrow}
          />
        ))}
      </ul>
      <Pager cursors={cursors} older={page?.pageInfo.hasNextPage && page.pageInfo.endCursor} onChange={setCursors} />
    </SetupPage>
  );
}

interface EntryProps {
  entry: AuditLogQuery["auditEntries"]["nodes"][number];
  agentName: string | undefined;
  narrow: (name: keyof Filters, value: string) => void;
}

function Entry({ entry, agentName, narrow }: EntryProps) {
  const { actor, action, tool, owner, targetId, sessionId, approvedBy, keyId, keyCreatedBy } = entry;
  const details = [
    owner && `for ${owner}`,
    approvedBy && `approved by ${approvedBy}`,
    keyId && `key …${keyId.slice(-8)}${keyCreatedBy ? `, made by ${keyCreatedBy}` : ""}`,
  ];
  return (
    <li className="record">
      <div className="record-text">
        <p>
          <strong>{actor}</strong> <code>{action}</code> {tool && <span className="tag">{tool}</span>}{" "}
          {agentName && <Link href={`/agents/${targetId}`}>{agentName}</Link>}{" "}
          {sessionId && <Link href={`/sessions/${sessionId}`}>Session</Link>}
        </p>
        <p className="hint">{details.filter(Boolean).join(" · ")}</p>
      </div>
      <Time value={entry.createdAt} exact />
      {targetId && (
        <Button variant="plain" title={`Show all about ${targetId}`} onClick={() => narrow("targetId", targetId)}>
          <code>…{targetId.slice(-8)}</code>
        </Button>
      )}
    </li>
  );
}
