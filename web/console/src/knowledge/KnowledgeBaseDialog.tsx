import { useMutation } from "@apollo/client/react";
import { useLocation } from "wouter";

import {
  CreateKnowledgeBaseDocument,
  type KnowledgeBaseSummaryFragment,
  UpdateKnowledgeBaseDocument,
} from "@/api/generated";
import { Dialog } from "@/ui/Dialog";
import { TextField } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { useDraft } from "@/ui/useDraft";

export function KnowledgeBaseDialog({ base, onClose }: { base?: KnowledgeBaseSummaryFragment; onClose: () => void }) {
  const [, navigate] = useLocation();
  const [create] = useMutation(CreateKnowledgeBaseDocument);
  const [update] = useMutation(UpdateKnowledgeBaseDocument);
  const stored = { name: base?.name ?? "", description: base?.description ?? "" };
  const { draft, bind, changed, discard, restored } = useDraft(stored, `knowledge base:${base?.id ?? "new"}`);

  function close() {
    discard();
    onClose();
  }

  async function save() {
    // Only what was edited is sent, so that it can't undo what someone else changed meanwhile.
    const description = changed("description") ? draft.description || null : undefined;
    if (base) {
      const name = changed("name") ? draft.name : undefined;
      await update({ variables: { input: { id: base.id, name, description } } });
    } else {
      const { data } = await create({ variables: { input: { name: draft.name, description } } });
      if (data) navigate(`/knowledge/${data.createKnowledgeBase.knowledgeBase.id}`);
    }
    close();
  }

  return (
    <Dialog title={base ? "Edit knowledge base" : "New knowledge base"} onClose={onClose}>
      <Form submitLabel="Save" notice={restored} onSubmit={save} onCancel={close}>
        <TextField label="Name" required {...bind("name")} />
        <TextField label="Description" {...bind("description")} />
      </Form>
    </Dialog>
  );
}
