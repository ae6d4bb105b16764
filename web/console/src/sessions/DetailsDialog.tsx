import { SessionDataDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { Effects } from "@/chat/Effects";
import { useReview } from "@/chat/useReview";
import { Verdicts } from "@/chat/Verdicts";
import { JsonBlock } from "@/markdown/CodeBlock";
import { useServesCustomers } from "@/shell/viewer";
import { Dialog } from "@/ui/Dialog";
import { Facts } from "@/ui/Facts";
import { unlessEmpty } from "@/ui/format";
import { Pending } from "@/ui/states";
import { Time } from "@/ui/Time";

/** A session's state and data and, for staff, the calls that acted in it and what guards did. */
export function DetailsDialog({ id, onClose }: { id: string; onClose: () => void }) {
  const servesCustomers = useServesCustomers();
  const { data, error } = useLive(SessionDataDocument, { id });
  const review = useReview(servesCustomers ? id : undefined);
  const session = data?.session;
  return (
    <Dialog title="Session details" onClose={onClose}>
      <div className="fields wide-dialog">
        {!session && <Pending error={error ?? (data && "This session has been deleted.")} />}
        {session && (
          <>
            <Facts
              facts={{
                Customer: servesCustomers && (session.owner || "No owner"),
                "Looked after by": review && (review.assignee ?? "Nobody"),
                Begun: <Time value={session.createdAt} exact />,
                Goal: session.goal,
              }}
            />
            {!unlessEmpty(session.state) && <p className="hint">Its state is empty.</p>}
            <JsonBlock label="State" value={unlessEmpty(session.state)} />
            <JsonBlock label="Metadata" value={unlessEmpty(session.metadata)} />
            <JsonBlock label="Private metadata" value={unlessEmpty(session.privateMetadata)} />
            {servesCustomers && <Effects sessionId={id} />}
            {review?.verdicts.length === 0 && <p className="hint">No guard has stepped in.</p>}
            {review && <Verdicts verdicts={review.verdicts} />}
          </>
        )}
      </div>
    </Dialog>
  );
}
