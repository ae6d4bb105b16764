import type { ReactNode } from "react";

import { Button } from "./Button";
import { Dialog } from "./Dialog";
import { openDialog } from "./Dialogs";
import { Form } from "./Form";

interface Confirmation {
  label: string;
  question: string;
  consequence: ReactNode;
  onConfirm: () => Promise<unknown>;
}

export function askToConfirm({ label, question, consequence, onConfirm }: Confirmation) {
  openDialog((close) => (
    <Dialog title={question} onClose={close}>
      <Form submitLabel={label} variant="danger" onSubmit={() => onConfirm().then(close)} onCancel={close}>
        <p className="muted">{consequence}</p>
      </Form>
    </Dialog>
  ));
}

/** For what can't be undone, and is not a deletion. */
export function ConfirmButton(confirmation: Confirmation) {
  return <Button onClick={() => askToConfirm(confirmation)}>{confirmation.label}</Button>;
}
