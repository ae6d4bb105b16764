import { Inbox } from "lucide-react";
import { useCallback, useState } from "react";

import { useLiveRead } from "@/api/live";
import { Chat } from "@/chat/Chat";
import { PageHeader } from "@/ui/Page";
import { EmptyState, Pending } from "@/ui/states";

import { InboxList } from "./InboxList";
import { type PageCounts, readInbox } from "./readInbox";

export function InboxPage({ id }: { id: string | undefined }) {
  const [shown, setShown] = useState("staff");
  const [pages, setPages] = useState<PageCounts>({ waiting: 1, asked: 1, takenOver: 1 });
  const read = useCallback(() => readInbox(shown === "staff" || undefined, pages), [shown, pages]);
  const { data, error } = useLiveRead(read);
  const showMore = (list: keyof PageCounts) => setPages({ ...pages, [list]: pages[list] + 1 });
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
