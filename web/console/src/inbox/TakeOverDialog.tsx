import { useMutation } from "@apollo/client/react";

import { TakeOverDocument } from "@/api/generated";
import { Dialog } from "@/ui/Dialog";
import { Form } from "@/ui/Form";

interface Props {
  id: string;
  customer: string;
  onTakenOver: () => void;
  onClose: () => void;
}

/** Asks before a reply goes into a session in which an agent answers, so that the two don't talk over each other. */
export function TakeOverDialog({ id, customer, onTakenOver, onClose }: Props) {
  const [takeOver] = useMutation(TakeOverDocument, { variables: { id } });
  async function confirm(cancelled: AbortSignal) {
    await takeOver();
    cancelled.throwIfAborted();
    onClose();
    onTakenOver();
  }
  return (
    <Dialog title="Take over, and send?" onClose={onClose}>
      <Form submitLabel="Take over and send" onSubmit={confirm} onCancel={onClose}>
        <p className="muted">
          The agent answers {customer || "the user"} at present. It stops until you hand the session back, and your text
          goes out as a reply from staff.
        </p>
      </Form>
    </Dialog>
  );
}
