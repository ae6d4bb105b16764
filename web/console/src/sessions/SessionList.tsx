import type { SessionFilter, SessionRow } from "gql-server-client";
import { useSessions } from "gql-server-client/react";
import { GitFork, MessagesSquare, SearchX } from "lucide-react";
import { memo } from "react";
import { Link } from "wouter";

import { chatClient } from "@/api/chatClient";
import { useIsAdmin, useIsStaff, useSubject } from "@/shell/viewer";
import { Button } from "@/ui/Button";
import { EmptyState, Pending } from "@/ui/states";
import { StatusBadge } from "@/ui/StatusBadge";
import { Time } from "@/ui/Time";

import { excerpt, lastWords, messageHref, titleOf } from "./labels";
import { useMessageSearch } from "./useMessageSearch";

export interface Current {
  currentId: string | undefined;
  currentMessageId: string | undefined;
}

export function SessionList({ search, status, currentId, currentMessageId }: SessionFilter & Current) {
  const isAdmin = useIsAdmin();
  const isStaff = useIsStaff();
  const list = useSessions(chatClient, { search, status });
  const { sessions } = list;
  const found = useMessageSearch(search, status);
  const { hits } = found;

  if (list.status !== "ready" || found.error) return <Pending error={list.error ?? found.error} />;
  if (sessions.length + hits.length === 0) {
    if (found.loading) return <Pending />;
    const setup = isAdmin && (
      <Link href="/setup" className="button">
        Connect a model and your app
      </Link>
    );
    return search || status ? (
      <EmptyState icon={SearchX} title="No matches">
        Try other words, or another status.
      </EmptyState>
    ) : (
      <EmptyState icon={MessagesSquare} title="No sessions yet" action={setup}>
        {isStaff
          ? "Your customers’ sessions show up here."
          : "Choose New to start one. Those that your app starts show up here too."}
      </EmptyState>
    );
  }
  return (
    <div className="session-list">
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
          <Row
            key={id}
            session={session}
            messageId={id}
            current={id === currentMessageId}
            preview={excerpt(content, search)}
          />
        ))}
      </ul>
      {found.loadMore && (
        <Button variant="plain" onClick={found.loadMore}>
          Show more messages
        </Button>
      )}
    </div>
  );
}

interface RowProps {
  session: SessionRow;
  messageId?: string;
  current: boolean;
  preview?: string;
}

const Row = memo(function Row({ session, messageId, current, preview }: RowProps) {
  const me = useSubject();
  return (
    <li>
      <Link
        href={messageId ? messageHref(session.id, messageId) : `/sessions/${session.id}`}
        className="session-row"
        aria-current={current && "page"}
      >
        <span className="session-line">
          <strong className="truncate">
            {session.forkedFrom && <GitFork role="img" aria-label="Fork of" />}
            {titleOf(session)}
          </strong>
          <Time value={session.activeAt} />
        </span>
        <span className="session-line">
          {session.owner && session.owner !== me && <span className="tag truncate owner">{session.owner}</span>}
          <span className="truncate last-words">{preview ?? lastWords(session)}</span>
          <StatusBadge status={session.status} />
        </span>
      </Link>
    </li>
  );
});
