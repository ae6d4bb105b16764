import { useMutation } from "@apollo/client/react";
import { useState } from "react";

import { AssignDocument, AssigneeDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { useSubject } from "@/shell/viewer";
import { Dialog } from "@/ui/Dialog";
import { TextField } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { Settling } from "@/ui/Settling";

/** It replaces only the assignee that it has named, so a colleague's claim is never undone unseen. */
export function AssignDialog({ id, onClose }: { id: string; onClose: () => void }) {
  const [name, setName] = useState(useSubject());
  const { data } = useLive(AssigneeDocument, { id });
  const replacing = data?.session?.assignee;
  const [assign] = useMutation(AssignDocument);
  const save = () => assign({ variables: { id, assignee: name.trim() || null, replacing } }).then(onClose);
  return (
    <Dialog title="Assign this session" onClose={onClose}>
      <Settling subject={replacing ?? ""}>
        <Form submitLabel={name.trim() ? "Assign" : "Unassign"} onSubmit={save} onCancel={onClose}>
          <p className="muted" role="status">
            {data ? `${replacing ?? "Nobody"} looks after it at present.` : "Looking up who has it…"}
          </p>
          <TextField
            label="Assignee"
            hint="Your name, or a colleague’s as they sign in. Leave it empty to free the session."
            value={name}
            onChange={setName}
          />
        </Form>
      </Settling>
    </Dialog>
  );
}
