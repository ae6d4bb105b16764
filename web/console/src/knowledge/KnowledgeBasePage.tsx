import { useMutation, useQuery } from "@apollo/client/react";
import { Pencil, Plus } from "lucide-react";
import { useState } from "react";
import { useLocation } from "wouter";

import { DeleteDocumentDocument, DeleteKnowledgeBaseDocument, KnowledgeBaseDocument } from "@/api/generated";
import { Button, IconButton } from "@/ui/Button";
import { DeleteButton } from "@/ui/DeleteButton";
import { count } from "@/ui/format";
import { Page } from "@/ui/Page";
import { NotFound, Pending } from "@/ui/states";
import { Time } from "@/ui/Time";

import { DocumentDialog } from "./DocumentDialog";
import { DocumentUpload } from "./DocumentUpload";
import { IndexingState } from "./IndexingState";
import { KnowledgeBaseDialog } from "./KnowledgeBaseDialog";
import { TrialSearch } from "./TrialSearch";

export function KnowledgeBasePage({ id }: { id: string }) {
  const [, navigate] = useLocation();
  const { data, error, fetchMore } = useQuery(KnowledgeBaseDocument, {
    variables: { id },
    fetchPolicy: "cache-and-network",
  });
  const [deleteBase] = useMutation(DeleteKnowledgeBaseDocument, { variables: { id } });
  const [deleteDocument] = useMutation(DeleteDocumentDocument, {
    // Reading the list again would fold it back to its first page.
    update(cache, { data }) {
      cache.evict({ id: cache.identify({ __typename: "Document", id: data?.deleteDocument.deletedId }) });
      cache.modify({
        id: cache.identify({ __typename: "KnowledgeBase", id }),
        fields: { documentCount: (before: number) => before - 1 },
      });
    },
  });
  const [editing, setEditing] = useState<"base" | { documentId?: string }>();
  if (!data) return <Pending error={error} />;
  const base = data.knowledgeBase;
  if (!base) return <NotFound noun="knowledge base" back="/knowledge" />;

  const { nodes, pageInfo } = base.documents;
  const close = () => setEditing(undefined);
  const actions = (
    <>
      <IconButton icon={Pencil} label="Edit knowledge base" onClick={() => setEditing("base")} />
      <DeleteButton
        label="Delete knowledge base"
        consequence="Its documents are deleted for good, and agents no longer search it."
        onDelete={() => deleteBase().then(() => navigate("/knowledge"))}
      />
    </>
  );
  return (
    <Page title={base.name} subtitle={base.description} back="/knowledge" actions={actions}>
      {editing === "base" && <KnowledgeBaseDialog base={base} onClose={close} />}
      {typeof editing === "object" && <DocumentDialog baseId={id} id={editing.documentId} onClose={close} />}
      <DocumentUpload baseId={id} />
      {nodes.length > 0 && (
        <TrialSearch
          baseId={id}
          contents={[base.documentCount, ...nodes.map((each) => each.updatedAt + each.status)].join()}
        />
      )}
      <div className="section-head">
        <h2>{count(base.documentCount, "document")}</h2>
        <Button icon={Plus} onClick={() => setEditing({})}>
          Write a document
        </Button>
      </div>
      <ul className="rows" aria-label="Documents">
        {nodes.map((document) => (
          <li key={document.id} className="record">
            <div className="record-text">
              <strong className="truncate">{document.title}</strong>
              {document.source !== document.title && <p className="hint truncate">{document.source}</p>}
              {document.groups.length > 0 && <p className="hint">Only for groups: {document.groups.join(", ")}</p>}
              {document.owner && <p className="hint">Only for owner: {document.owner}</p>}
              {document.error && <p className="run-error">Only its words can be searched. {document.error}</p>}
              {document.warnings.length > 0 && <p className="hint">Warning: {document.warnings.join(" ")}</p>}
            </div>
            <IndexingState document={document} />
            <Time value={document.updatedAt} />
            <div className="buttons">
              <IconButton icon={Pencil} label="Edit document" onClick={() => setEditing({ documentId: document.id })} />
              <DeleteButton
                label="Delete document"
                consequence={`“${document.title}” is deleted for good.`}
                onDelete={() => deleteDocument({ variables: { id: document.id } })}
              />
            </div>
          </li>
        ))}
      </ul>
      {pageInfo.hasNextPage && (
        <Button onClick={() => fetchMore({ variables: { after: pageInfo.endCursor } })}>Show more</Button>
      )}
    </Page>
  );
}
