import { CheckCheck } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";

import type { InboxSessionFragment, WaitingQuery } from "@/api/generated";
import { useNow } from "@/runs/useNow";
import { lastWords, titleOf } from "@/sessions/labels";
import { Button } from "@/ui/Button";
import { EmptyState } from "@/ui/states";
import { Time } from "@/ui/Time";

import type { InboxLists, PageCounts } from "./readInbox";

type Request = WaitingQuery["interrupts"]["nodes"][number];

function requestOf({ kind, run, toolCall }: Request) {
  if (kind === "QUESTION") return `${run.name} has a question`;
  if (kind === "AUTHORIZATION") return `${run.name} waits for a sign-in`;
  if (kind === "CLIENT_TOOL") return `${run.name} waits for the app`;
  return toolCall ? `${run.name} asks to run ${toolCall.name}` : `${run.name} asks for approval`;
}

function effectsOf({ run }: Request) {
  const names = run.session.effects.map(({ name }) => name);
  const counted = [...new Set(names)].map((name) => [name, names.filter((other) => other === name).length] as const);
  return counted.map(([name, times]) => (times > 1 ? `${name} × ${times}` : name)).join(", ");
}

interface InboxListProps {
  inbox: InboxLists;
  currentId: string | undefined;
  onMore: (list: keyof PageCounts) => void;
}

/** People who wait in a chat come first, then approvals. In each, whoever has waited longest leads. */
export function InboxList({ inbox: { people, approvals, takenOver }, currentId, onMore }: InboxListProps) {
  if (people.nodes.length + approvals.nodes.length + takenOver.nodes.length === 0) {
    return (
      <EmptyState icon={CheckCheck} title="Nothing is waiting">
        Customers who wait for a person, and calls that need a staff approval, show here as they come.
      </EmptyState>
    );
  }
  return (
    <div className="session-list">
      <Group title="Waiting for a person" list={people} onMore={() => onMore("people")}>
        {people.nodes.map((session) => (
          <Row key={session.id} {...{ session, currentId }} time={<Waited since={session.needsStaffSince} />}>
            <span className="truncate">{session.takenOver ? lastWords(session) : "Asked for a person"}</span>
          </Row>
        ))}
      </Group>
      <Group
        title={approvals.nodes.every(({ kind }) => kind === "APPROVAL") ? "Approvals" : "Approvals and questions"}
        list={approvals}
        onMore={() => onMore("approvals")}
      >
        {approvals.nodes.map((each) => (
          <Row key={each.id} session={each.run.session} currentId={currentId} time={<Waited since={each.createdAt} />}>
            <span className="session-line">
              <span className="truncate">{requestOf(each)}</span>
              {!each.forStaff && <span className="tag">For its owner</span>}
            </span>
            {effectsOf(each) && <span className="truncate already-done">Already done: {effectsOf(each)}</span>}
          </Row>
        ))}
      </Group>
      <Group title="Taken over" list={takenOver} onMore={() => onMore("takenOver")}>
        {takenOver.nodes.map((session) => (
          <Row key={session.id} {...{ session, currentId }} time={<Time value={session.activeAt} />}>
            <span className="truncate">{lastWords(session)}</span>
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
  time: ReactNode;
  children: ReactNode;
}

function Row({ session, currentId, time, children }: RowProps) {
  return (
    <li>
      <Link href={`/inbox/${session.id}`} className="session-row" aria-current={session.id === currentId && "page"}>
        <span className="session-line">
          <strong className="truncate">{session.owner || "No owner"}</strong>
          {time}
        </span>
        <span className="session-line">
          <span className="truncate">{titleOf(session)}</span>
          {session.assignee && <span className="tag">{session.assignee}</span>}
        </span>
        {children}
      </Link>
    </li>
  );
}

function Waited({ since }: { since: string | null }) {
  const now = useNow();
  if (!since) return null;
  const minutes = Math.floor((now - Date.parse(since)) / 60_000);
  const hours = Math.floor(minutes / 60);
  const text = hours >= 48 ? `${Math.floor(hours / 24)} days` : hours > 0 ? `${hours} h` : `${minutes} min`;
  return (
    <time dateTime={since} title={new Date(since).toLocaleString()}>
      {minutes < 1 ? "Just now" : `Waiting ${text}`}
    </time>
  );
}
