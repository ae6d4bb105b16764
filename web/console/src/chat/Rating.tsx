import type { Message } from "gql-server-client";
import { MessageSquareText, ThumbsDown, ThumbsUp } from "lucide-react";
import { useState } from "react";

import { IconButton } from "@/ui/Button";
import { Dialog } from "@/ui/Dialog";
import { TextArea } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { useDraft } from "@/ui/useDraft";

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
  const [commenting, setCommenting] = useState(false);
  const comment = feedback?.comment ?? undefined;
  return (
    <div className={feedback ? undefined : "on-hover"}>
      {CHOICES.map(({ rating, ...look }) => {
        const chosen = feedback?.rating === rating;
        const rate = () => (chosen ? store.rate(id, null) : store.rate(id, rating, comment));
        return <IconButton key={rating} {...look} aria-pressed={chosen} onClick={rate} />;
      })}
      {feedback && <IconButton icon={MessageSquareText} label="Say why" onClick={() => setCommenting(true)} />}
      {feedback && commenting && <CommentDialog id={id} feedback={feedback} onClose={() => setCommenting(false)} />}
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
  id: string;
  feedback: NonNullable<Message["feedback"]>;
  onClose: () => void;
}

function CommentDialog({ id, feedback, onClose }: CommentProps) {
  const { store } = useChat();
  const { draft, bind, discard, restored } = useDraft({ comment: feedback.comment ?? "" }, `rating:${id}`);
  function close() {
    discard();
    onClose();
  }
  const save = () => store.rate(id, feedback.rating, draft.comment.trim() || undefined).then(close);
  return (
    <Dialog title="Why this rating?" onClose={onClose}>
      <Form submitLabel="Save" notice={restored} onSubmit={save} onCancel={close}>
        <TextArea label="Comment" {...bind("comment")} />
      </Form>
    </Dialog>
  );
}
