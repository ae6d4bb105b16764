import { CheckCheck } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";

import type { InboxSessionFragment, WaitingQuery } from "@/api/generated";
import { lastWords, titleOf } from "@/sessions/labels";
import { Button } from "@/ui/Button";
import { EmptyState } from "@/ui/states";
import { Time } from "@/ui/Time";

import type { InboxLists, PageCounts } from "./readInbox";

function requestOf({ kind, run, toolCall }: WaitingQuery["interrupts"]["nodes"][number]) {
  if (kind === "QUESTION") return `${run.name} has a question`;
  if (kind === "AUTHORIZATION") return `${run.name} waits for a sign-in`;
  if (kind === "CLIENT_TOOL") return `${run.name} waits for the app`;
  return toolCall ? `${run.name} asks to run ${toolCall.name}` : `${run.name} asks for approval`;
}

interface InboxListProps {
  inbox: InboxLists;
  currentId: string | undefined;
  onMore: (list: keyof PageCounts) => void;
}

export function InboxList({ inbox: { waiting, asked, takenOver }, currentId, onMore }: InboxListProps) {
  if (waiting.nodes.length + asked.nodes.length + takenOver.nodes.length === 0) {
    return (
      <EmptyState icon={CheckCheck} title="Nothing is waiting">
        Calls that need a staff approval, and sessions that ask for a person or are taken over, show here as they come.
      </EmptyState>
    );
  }
  return (
    <div className="session-list">
      <Group title="Waiting for an answer" list={waiting} onMore={() => onMore("waiting")}>
        {waiting.nodes.map((each) => (
          <Row key={each.id} session={each.run.session} currentId={currentId} time={each.createdAt}>
            <span className="truncate">{requestOf(each)}</span>
            {!each.forStaff && <span className="tag">For its owner</span>}
          </Row>
        ))}
      </Group>
      <Group title="Asked for a person" list={asked} onMore={() => onMore("asked")}>
        {asked.nodes.map((session) => (
          <Row
            key={session.id}
            session={session}
            currentId={currentId}
            time={session.needsStaffSince ?? session.activeAt}
          >
            <span className="tag">{session.assignee ?? "Unassigned"}</span>
          </Row>
        ))}
      </Group>
      <Group title="Taken over" list={takenOver} onMore={() => onMore("takenOver")}>
        {takenOver.nodes.map((session) => (
          <Row key={session.id} session={session} currentId={currentId} time={session.activeAt}>
            <span className="truncate">{lastWords(session)}</span>
            {session.assignee && <span className="tag">{session.assignee}</span>}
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

interface GroupProps {
  title: string;
  list: InboxLists[keyof InboxLists];
  onMore: () => void;
  children: ReactNode[];
}

function Group({ title, list, onMore, children }: GroupProps) {
  if (children.length === 0) return null;
  return (
    <>
      <h3>
        {title} · {list.totalCount.toLocaleString()}
      </h3>
      <ul aria-label={title}>{children}</ul>
      {list.pageInfo.hasNextPage && (
        <Button variant="plain" onClick={onMore}>
          Show more
        </Button>
      )}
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
