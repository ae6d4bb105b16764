import { useMutation } from "@apollo/client/react";

import {
  CreateDocumentDocument,
  DocumentTextDocument,
  type DocumentTextQuery,
  UpdateDocumentDocument,
} from "@/api/generated";
import { readFresh, useLive } from "@/api/live";
import { Dialog } from "@/ui/Dialog";
import { TextArea, TextField } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { Pending } from "@/ui/states";
import { useEditor } from "@/ui/useEditor";
import { useLastSeen } from "@/ui/useLastSeen";

import { AudienceFields, toAudience } from "./AudienceFields";

interface Props {
  baseId: string;
  onClose: () => void;
}

export function DocumentDialog({ id, ...props }: Props & { id: string | undefined }) {
  const { data, error } = useLive(DocumentTextDocument, id ? { id } : undefined);
  const stored = useLastSeen(data?.document);
  return (
    <Dialog title={id ? "Edit document" : "New document"} onClose={props.onClose}>
      {id && !stored ? (
        <Pending error={data ? "This document has been deleted." : error} />
      ) : (
        <DocumentForm stored={stored} {...props} />
      )}
    </Dialog>
  );
}

function DocumentForm({
  stored,
  baseId,
  onClose,
}: Props & { stored: NonNullable<DocumentTextQuery["document"]> | undefined }) {
  const [create] = useMutation(CreateDocumentDocument);
  const [update] = useMutation(UpdateDocumentDocument);
  const { bind, form } = useEditor({
    noun: "document",
    place: baseId,
    stored,
    toDraft: (held) => ({
      title: held?.title ?? "",
      source: held?.source ?? "",
      text: held?.text ?? "",
      groups: held?.groups.join("\n") ?? "",
      owner: held?.owner ?? "",
    }),
    readLatest: async (id) => (await readFresh(DocumentTextDocument, { id })).document,
    async write(draft, target, { newId: id }) {
      const input = { ...draft, ...toAudience(draft), source: draft.source || null };
      if (target) await update({ variables: { input: { ...input, ...target } } });
      else await create({ variables: { input: { id, knowledgeBaseId: baseId, ...input } } });
    },
    onClose,
  });

  return (
    <Form submitLabel="Save" {...form}>
      <TextField label="Title" required {...bind("title")} />
      <TextField label="Source" hint="Where it comes from, for the agent to cite." {...bind("source")} />
      <AudienceFields prefix="Only for" groups={bind("groups")} owner={bind("owner")} />
      <TextArea label="Text" className="tall" required {...bind("text")} />
    </Form>
  );
}
