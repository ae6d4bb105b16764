import { skipToken, useMutation, useQuery } from "@apollo/client/react";

import {
  CreateDocumentDocument,
  DocumentTextDocument,
  type DocumentTextQuery,
  KnowledgeBaseDocument,
  UpdateDocumentDocument,
} from "@/api/generated";
import { Dialog } from "@/ui/Dialog";
import { TextArea, TextField } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { Pending } from "@/ui/states";
import { useDraft } from "@/ui/useDraft";

interface Props {
  baseId: string;
  onClose: () => void;
}

export function DocumentDialog({ id, ...props }: Props & { id: string | undefined }) {
  const { data, error } = useQuery(
    DocumentTextDocument,
    id ? { variables: { id }, fetchPolicy: "no-cache" } : skipToken,
  );
  return (
    <Dialog title={id ? "Edit document" : "New document"} onClose={props.onClose}>
      {id && !data ? <Pending error={error} /> : <DocumentForm stored={data?.document ?? null} {...props} />}
    </Dialog>
  );
}

function DocumentForm({ stored, baseId, onClose }: Props & { stored: DocumentTextQuery["document"] }) {
  const [create] = useMutation(CreateDocumentDocument, { refetchQueries: [KnowledgeBaseDocument] });
  const [update] = useMutation(UpdateDocumentDocument);
  const { draft, bind } = useDraft({
    title: stored?.title ?? "",
    source: stored?.source ?? "",
    text: stored?.text ?? "",
  });

  async function save() {
    const input = { ...draft, source: draft.source || null };
    if (stored) await update({ variables: { input: { id: stored.id, ...input } } });
    else await create({ variables: { input: { knowledgeBaseId: baseId, ...input } } });
    onClose();
  }

  return (
    <Form submitLabel="Save" onSubmit={save} onCancel={onClose}>
      <TextField label="Title" required {...bind("title")} />
      <TextField label="Source" hint="Where it comes from, for the agent to cite." {...bind("source")} />
      <TextArea label="Text" className="tall" required {...bind("text")} />
    </Form>
  );
}
