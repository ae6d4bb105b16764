import { useState } from "react";

import { Button } from "./Button";
import { Dialog } from "./Dialog";
import { Form } from "./Form";

interface ConfirmButtonProps {
  label: string;
  question: string;
  consequence: string;
  onConfirm: () => Promise<unknown>;
}

/** For what can't be undone, and is not a deletion. */
export function ConfirmButton({ label, question, consequence, onConfirm }: ConfirmButtonProps) {
  const [asking, setAsking] = useState(false);
  const close = () => setAsking(false);
  return (
    <>
      <Button onClick={() => setAsking(true)}>{label}</Button>
      {asking && (
        <Dialog title={question} onClose={close}>
          <Form submitLabel={label} variant="danger" onSubmit={() => onConfirm().then(close)} onCancel={close}>
            <p className="muted">{consequence}</p>
          </Form>
        </Dialog>
      )}
    </>
  );
}
