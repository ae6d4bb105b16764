import { skipToken, useApolloClient, useMutation, useQuery } from "@apollo/client/react";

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
import { useVersionedDraft } from "@/ui/useVersionedDraft";

import { AudienceFields, toAudience } from "./AudienceFields";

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
  const client = useApolloClient();
  const [create] = useMutation(CreateDocumentDocument, { refetchQueries: [KnowledgeBaseDocument] });
  const [update] = useMutation(UpdateDocumentDocument);
  const { bind, notice, save, cancel } = useVersionedDraft({
    noun: "document",
    place: baseId,
    stored: stored ?? undefined,
    toDraft: (held) => ({
      title: held?.title ?? "",
      source: held?.source ?? "",
      text: held?.text ?? "",
      groups: held?.groups.join("\n") ?? "",
      owner: held?.owner ?? "",
    }),
    async readLatest({ id }) {
      const { data } = await client.query({ query: DocumentTextDocument, variables: { id }, fetchPolicy: "no-cache" });
      return data?.document;
    },
    async write(draft, target) {
      const input = { ...draft, ...toAudience(draft), source: draft.source || null };
      if (target) await update({ variables: { input: { ...input, ...target } } });
      else await create({ variables: { input: { knowledgeBaseId: baseId, ...input } } });
    },
    onClose,
  });

  return (
    <Form submitLabel="Save" notice={notice} onSubmit={save} onCancel={cancel}>
      <TextField label="Title" required {...bind("title")} />
      <TextField label="Source" hint="Where it comes from, for the agent to cite." {...bind("source")} />
      <AudienceFields prefix="Only for" groups={bind("groups")} owner={bind("owner")} />
      <TextArea label="Text" className="tall" required {...bind("text")} />
    </Form>
  );
}
