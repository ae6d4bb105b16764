import { Trash2 } from "lucide-react";
import { type ReactNode, useState } from "react";

import { IconButton } from "./Button";
import { Dialog } from "./Dialog";
import { Form } from "./Form";

interface DeleteButtonProps {
  label: string;
  consequence: ReactNode;
  onDelete: () => Promise<unknown>;
}

export function DeleteButton({ label, consequence, onDelete }: DeleteButtonProps) {
  const [asking, setAsking] = useState(false);
  const close = () => setAsking(false);
  return (
    <>
      <IconButton icon={Trash2} label={label} onClick={() => setAsking(true)} />
      {asking && (
        <Dialog title={`${label}?`} onClose={close}>
          <Form submitLabel="Delete" variant="danger" onSubmit={() => onDelete().then(close)} onCancel={close}>
            <p className="muted">{consequence}</p>
          </Form>
        </Dialog>
      )}
    </>
  );
}
