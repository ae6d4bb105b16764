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
  const { draft, bind } = useDraft({ name: base?.name ?? "", description: base?.description ?? "" });

  async function save() {
    const input = { name: draft.name, description: draft.description || null };
    if (base) {
      await update({ variables: { input: { id: base.id, ...input } } });
      onClose();
    } else {
      const { data } = await create({ variables: { input } });
      if (data) navigate(`/knowledge/${data.createKnowledgeBase.knowledgeBase.id}`);
    }
  }

  return (
    <Dialog title={base ? "Edit knowledge base" : "New knowledge base"} onClose={onClose}>
      <Form submitLabel="Save" onSubmit={save} onCancel={onClose}>
        <TextField label="Name" required {...bind("name")} />
        <TextField label="Description" {...bind("description")} />
      </Form>
    </Dialog>
  );
}
