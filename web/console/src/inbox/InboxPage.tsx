import { Inbox } from "lucide-react";
import { useCallback, useState } from "react";
import { defer, interval, mergeWith, startWith, switchMap } from "rxjs";

import { InboxChangesDocument, InboxCursorDocument, InboxDocument } from "@/api/generated";
import { eventsOf, readFresh, useLiveRead } from "@/api/live";
import { Chat } from "@/chat/Chat";
import { PageHeader } from "@/ui/Page";
import { EmptyState, Pending } from "@/ui/states";

import { InboxList } from "./InboxList";

/** The list's feed is silent when one of a session's several requests is answered, since its status stays. */
const RECHECK_MS = 3000;

// The cursor comes before the first read, so that no change falls between them.
const changes = defer(() => readFresh(InboxCursorDocument, {})).pipe(
  switchMap(({ agentMessageCursor: after }) => eventsOf(InboxChangesDocument, { after }).pipe(startWith(null))),
  mergeWith(interval(RECHECK_MS)),
);

export function InboxPage({ id }: { id: string | undefined }) {
  const [shown, setShown] = useState("staff");
  const read = useCallback(() => readFresh(InboxDocument, { forStaff: shown === "staff" || undefined }), [shown]);
  const { data, error } = useLiveRead(read, changes);
  return (
    <div className="sessions-page" data-side={id ? "chat" : "list"}>
      <section className="sessions-pane" aria-label="Inbox">
        <header className="inbox-head">
          <h2>Inbox</h2>
          <select aria-label="Whose requests" value={shown} onChange={(event) => setShown(event.target.value)}>
            <option value="staff">For staff</option>
            <option value="all">For anyone</option>
          </select>
        </header>
        {data ? <InboxList inbox={data} currentId={id} /> : <Pending error={error} />}
      </section>
      <div className="chat">
        {id ? (
          <Chat key={id} id={id} />
        ) : (
          <>
            <PageHeader title="Inbox" />
            <EmptyState icon={Inbox} title="Pick a session">
              Read it, then approve or deny what its agent asks, or take over and answer the customer yourself.
            </EmptyState>
          </>
        )}
      </div>
    </div>
  );
}
