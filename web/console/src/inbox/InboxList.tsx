import { CheckCheck } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";

import type { InboxQuery, InboxSessionFragment } from "@/api/generated";
import { lastWords, titleOf } from "@/sessions/labels";
import { EmptyState } from "@/ui/states";
import { Time } from "@/ui/Time";

function requestOf({ kind, run, toolCall }: InboxQuery["interrupts"]["nodes"][number]) {
  if (kind === "QUESTION") return `${run.name} has a question`;
  if (kind === "CLIENT_TOOL") return `${run.name} waits for the app`;
  return toolCall ? `${run.name} asks to run ${toolCall.name}` : `${run.name} asks for approval`;
}

export function InboxList({ inbox, currentId }: { inbox: InboxQuery; currentId: string | undefined }) {
  const { interrupts, sessions } = inbox;
  if (interrupts.nodes.length + sessions.nodes.length === 0) {
    return (
      <EmptyState icon={CheckCheck} title="Nothing is waiting">
        Calls that need a staff approval, and sessions that are taken over, show here as they come.
      </EmptyState>
    );
  }
  return (
    <div className="session-list">
      <Group title="Waiting for an answer" total={interrupts.totalCount}>
        {interrupts.nodes.map((each) => (
          <Row key={each.id} session={each.run.session} currentId={currentId} time={each.createdAt}>
            <span className="truncate">{requestOf(each)}</span>
            {!each.forStaff && <span className="tag">For its owner</span>}
          </Row>
        ))}
      </Group>
      <Group title="Taken over" total={sessions.totalCount}>
        {sessions.nodes.map((session) => (
          <Row key={session.id} session={session} currentId={currentId} time={session.activeAt}>
            <span className="truncate">{lastWords(session)}</span>
            {session.lastMessage?.role === "USER" && (
              <span className="badge" data-tone="warning">
                Unanswered
              </span>
            )}
          </Row>
        ))}
      </Group>
    </div>
  );
}

function Group({ title, total, children }: { title: string; total: number; children: ReactNode[] }) {
  if (children.length === 0) return null;
  return (
    <>
      <h3>
        {title} · {total > children.length && `the first ${children.length} of `}
        {total.toLocaleString()}
      </h3>
      <ul aria-label={title}>{children}</ul>
    </>
  );
}

interface RowProps {
  session: InboxSessionFragment;
  currentId: string | undefined;
  time: string;
  children: ReactNode;
}

function Row({ session, currentId, time, children }: RowProps) {
  return (
    <li>
      <Link href={`/inbox/${session.id}`} className="session-row" aria-current={session.id === currentId && "page"}>
        <span className="session-line">
          <strong className="truncate">{session.owner || "No owner"}</strong>
          <Time value={time} />
        </span>
        <span className="truncate">{titleOf(session)}</span>
        <span className="session-line">{children}</span>
      </Link>
    </li>
  );
}
