import type { Session } from "gql-server-client";
import { Eye, UserRound } from "lucide-react";
import { lazy, use } from "react";

import { useChat } from "@/chat/useChat";
import { ReviewContext } from "@/chat/useReview";
import { useSubject } from "@/shell/viewer";
import { Button } from "@/ui/Button";
import { openDialog } from "@/ui/Dialogs";

import { TakeoverButton } from "./TakeoverButton";

const AssignDialog = lazy(async () => ({ default: (await import("./AssignDialog")).AssignDialog }));

interface StaffBarProps {
  session: Session;
  isPreviewing: boolean;
  onPreview: (isPreviewing: boolean) => void;
  /** For an admin in a session of their own that has been handed back. */
  onWriteAsUser: (() => void) | undefined;
}

/** Says whose session this is and who answers in it, right above the composer. */
export function StaffBar({ session, isPreviewing, onPreview, onWriteAsUser }: StaffBarProps) {
  const { customer, isUser } = useChat();
  const me = useSubject();
  const assignee = use(ReviewContext)?.assignee;
  const whose = customer ? `${customer}’s session` : isUser ? "Your session" : "A session without an owner";
  const answers = session.takenOver ? "Taken over" : session.needsStaff ? "Asked for a person" : "The agent answers";
  const assigned = assignee ? `Assigned to ${assignee === me ? "you" : assignee}` : "Unassigned";
  const assign = () => openDialog((close) => <AssignDialog id={session.id} onClose={close} />);
  return (
    <section className="staff-bar" aria-label="Staff" data-previewing={isPreviewing}>
      <p role="status">
        <strong className="truncate">{isPreviewing ? `As ${session.owner} sees it` : whose}</strong>
        <span className="hint">
          {isPreviewing ? "Only for reading" : assignee === undefined ? answers : `${answers} · ${assigned}`}
        </span>
      </p>
      <div className="buttons">
        {session.owner && (
          <Button
            icon={Eye}
            title="See it as its customer does"
            role="switch"
            aria-checked={isPreviewing}
            onClick={() => onPreview(!isPreviewing)}
          >
            <span className="wide-label">Customer’s view</span>
          </Button>
        )}
        {!isPreviewing && (
          <>
            {onWriteAsUser && <Button onClick={onWriteAsUser}>Write as the user</Button>}
            <Button icon={UserRound} title="Choose who looks after it" onClick={assign}>
              <span className="wide-label">Assign</span>
            </Button>
            <TakeoverButton session={session} />
          </>
        )}
      </div>
    </section>
  );
}
