import type { Message, SessionStore } from "gql-server-client";
import { MessageSquareText, ThumbsDown, ThumbsUp } from "lucide-react";

import { IconButton } from "@/ui/Button";
import { Dialog } from "@/ui/Dialog";
import { openDialog } from "@/ui/Dialogs";
import { TextArea } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { useEditor } from "@/ui/useEditor";

import { useChat } from "./useChat";

const CHOICES = [
  { rating: "UP", label: "Good reply", icon: ThumbsUp },
  { rating: "DOWN", label: "Bad reply", icon: ThumbsDown },
] as const;

/** Pressing the chosen rating again takes it back. */
export function Rating({ message }: { message: Message }) {
  const { store, isOwn } = useChat();
  const { id } = message;
  const feedback = isOwn ? message.feedback : message.staffFeedback;
  const comment = feedback?.comment ?? undefined;
  return (
    <div className={feedback ? undefined : "on-hover"}>
      {CHOICES.map(({ rating, ...look }) => {
        const chosen = feedback?.rating === rating;
        const rate = () => (chosen ? store.rate(id, null) : store.rate(id, rating, comment));
        return <IconButton key={rating} {...look} aria-pressed={chosen} onClick={rate} />;
      })}
      {feedback && (
        <IconButton
          icon={MessageSquareText}
          label="Say why"
          onClick={() => openDialog((close) => <CommentDialog {...{ store, id, feedback }} onClose={close} />)}
        />
      )}
    </div>
  );
}

/** The viewer's own comment and, for staff, what the customer said. */
export function RatingNotes({ message: { feedback, staffFeedback } }: { message: Message }) {
  const { isOwn } = useChat();
  const comment = (isOwn ? feedback : staffFeedback)?.comment;
  return (
    <>
      {!isOwn && feedback && (
        <p className="task hint">
          The customer gave a thumbs {feedback.rating === "UP" ? "up" : "down"}
          {feedback.comment ? `: ${feedback.comment}` : "."}
        </p>
      )}
      {comment && <p className="task hint">{comment}</p>}
    </>
  );
}

interface CommentProps {
  store: SessionStore;
  id: string;
  feedback: NonNullable<Message["feedback"]>;
  onClose: () => void;
}

function CommentDialog({ store, id, feedback, onClose }: CommentProps) {
  const { bind, form } = useEditor({
    noun: "comment",
    stored: { id, comment: feedback.comment ?? "" },
    toDraft: (stored) => ({ comment: stored?.comment ?? "" }),
    write: async ({ comment }) => {
      await store.rate(id, feedback.rating, comment.trim() || undefined);
    },
    onClose,
  });
  return (
    <Dialog title="Why this rating?" onClose={onClose}>
      <Form submitLabel="Save" {...form}>
        <TextArea label="Comment" {...bind("comment")} />
      </Form>
    </Dialog>
  );
}
