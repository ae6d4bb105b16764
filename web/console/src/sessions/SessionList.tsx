import { skipToken, useQuery } from "@apollo/client/react";
import type { SessionFilter, SessionRow } from "gql-server-client";
import { useSessions } from "gql-server-client/react";
import { MessagesSquare, SearchX } from "lucide-react";
import { type KeyboardEvent, memo } from "react";
import { Link } from "wouter";

import { chatClient } from "@/api/chatClient";
import { MessageSearchDocument } from "@/api/generated";
import { Button } from "@/ui/Button";
import { EmptyState, Pending } from "@/ui/states";
import { StatusBadge } from "@/ui/StatusBadge";
import { Time } from "@/ui/Time";

import { excerpt, lastWords, titleOf } from "./labels";

function moveByArrow(event: KeyboardEvent<HTMLElement>) {
  if (event.key !== "ArrowDown" && event.key !== "ArrowUp") return;
  event.preventDefault();
  const links = [...event.currentTarget.querySelectorAll("a")];
  links[links.findIndex((link) => link === event.target) + (event.key === "ArrowDown" ? 1 : -1)]?.focus();
}

export function SessionList({ search, status, currentId }: SessionFilter & { currentId: string | undefined }) {
  const list = useSessions(chatClient, { search, status });
  const { sessions } = list;
  const found = useQuery(
    MessageSearchDocument,
    search ? { variables: { search }, fetchPolicy: "no-cache" } : skipToken,
  );
  const messages = (search && found.data?.messages.nodes) || [];
  const hits = messages.filter(({ session }) => !status || session.status === status).reverse();

  if (list.status !== "ready" || found.error) return <Pending error={list.error ?? found.error} />;
  if (sessions.length + hits.length === 0) {
    if (found.loading) return <Pending />;
    return search || status ? (
      <EmptyState icon={SearchX} title="No matches">
        Try other words, or another status.
      </EmptyState>
    ) : (
      <EmptyState icon={MessagesSquare} title="No sessions yet">
        Choose New to start one. Those that your app starts show up here too.
      </EmptyState>
    );
  }
  return (
    <div className="session-list" onKeyDown={moveByArrow}>
      <ul>
        {sessions.map((session) => (
          <Row key={session.id} session={session} current={session.id === currentId} />
        ))}
      </ul>
      {list.nextCursor && (
        <Button variant="plain" onClick={list.loadMore}>
          Show more
        </Button>
      )}
      {hits.length > 0 && <h3>In messages</h3>}
      <ul>
        {hits.map(({ id, session, content }) => (
          <Row key={id} session={session} preview={excerpt(content, search)} />
        ))}
      </ul>
    </div>
  );
}

interface RowProps {
  session: SessionRow;
  current?: boolean;
  preview?: string;
}

const Row = memo(function Row({ session, current, preview }: RowProps) {
  return (
    <li>
      <Link href={`/sessions/${session.id}`} className="session-row" aria-current={current && "page"}>
        <span className="session-line">
          <strong className="truncate">{titleOf(session)}</strong>
          <Time value={session.activeAt} />
        </span>
        <span className="session-line">
          <span className="truncate">{preview ?? lastWords(session)}</span>
          <StatusBadge status={session.status} />
        </span>
      </Link>
    </li>
  );
});
