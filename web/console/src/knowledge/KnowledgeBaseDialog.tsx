import { useMutation } from "@apollo/client/react";
import { useLocation } from "wouter";

import {
  CreateKnowledgeBaseDocument,
  KnowledgeBaseDocument,
  type KnowledgeBaseSummaryFragment,
  UpdateKnowledgeBaseDocument,
} from "@/api/generated";
import { readFresh } from "@/api/live";
import { Dialog } from "@/ui/Dialog";
import { TextField } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { useEditor } from "@/ui/useEditor";

export function KnowledgeBaseDialog({ base, onClose }: { base?: KnowledgeBaseSummaryFragment; onClose: () => void }) {
  const [, navigate] = useLocation();
  const [create] = useMutation(CreateKnowledgeBaseDocument);
  const [update] = useMutation(UpdateKnowledgeBaseDocument);
  const { bind, form } = useEditor({
    noun: "knowledge base",
    stored: base,
    toDraft: (stored) => ({ name: stored?.name ?? "", description: stored?.description ?? "" }),
    readLatest: async (id) => (await readFresh(KnowledgeBaseDocument, { id })).knowledgeBase,
    // A base has no version, so only what was edited is sent.
    async write({ name, ...values }, target, { newId: id, changed }) {
      const description = changed("description") ? values.description || null : undefined;
      if (target)
        await update({
          variables: { input: { id: target.id, name: changed("name") ? name : undefined, description } },
        });
      else await create({ variables: { input: { id, name, description } } });
    },
    onSaved: (id) => (base ? onClose() : navigate(`/knowledge/${id}`)),
    onClose,
  });

  return (
    <Dialog title={base ? "Edit knowledge base" : "New knowledge base"} onClose={onClose}>
      <Form submitLabel="Save" {...form}>
        <TextField label="Name" required {...bind("name")} />
        <TextField label="Description" {...bind("description")} />
      </Form>
    </Dialog>
  );
}
