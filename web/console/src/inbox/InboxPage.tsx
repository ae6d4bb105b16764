import { Inbox } from "lucide-react";
import { useCallback, useState } from "react";

import { useLiveRead } from "@/api/live";
import { Chat } from "@/chat/Chat";
import { useSubject } from "@/shell/viewer";
import { useKept } from "@/ui/kept";
import { PageHeader } from "@/ui/Page";
import { EmptyState, Pending } from "@/ui/states";

import { InboxList } from "./InboxList";
import { type PageCounts, readInbox } from "./readInbox";

export function InboxPage({ id }: { id: string | undefined }) {
  const me = useSubject();
  const [shown = "staff", setShown] = useKept<string>("inbox shown");
  const [pages, setPages] = useState<PageCounts>({ people: 1, approvals: 1, takenOver: 1 });
  const assignee = { mine: me, unassigned: "" }[shown];
  const forStaff = shown !== "all" || undefined;
  const read = useCallback(() => readInbox({ assignee, forStaff }, pages), [assignee, forStaff, pages]);
  const { data, error } = useLiveRead(read);
  const showMore = (list: keyof PageCounts) => setPages({ ...pages, [list]: pages[list] + 1 });
  return (
    <div className="sessions-page" data-side={id ? "chat" : "list"}>
      <section className="sessions-pane" aria-label="Inbox">
        <header className="inbox-head">
          <h2>Inbox</h2>
          <select aria-label="Whose requests" value={shown} onChange={(event) => setShown(event.target.value)}>
            <option value="staff">For staff</option>
            {me && <option value="mine">Assigned to me</option>}
            <option value="unassigned">Unassigned</option>
            <option value="all">For anyone</option>
          </select>
        </header>
        {data ? <InboxList inbox={data} currentId={id} onMore={showMore} /> : <Pending error={error} />}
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
