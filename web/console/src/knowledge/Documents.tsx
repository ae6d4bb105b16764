import { useMutation } from "@apollo/client/react";
import { Pencil, Plus } from "lucide-react";
import { useState } from "react";
import { useDebounce } from "use-debounce";

import { DeleteDocumentDocument, DocumentsDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { Button, IconButton } from "@/ui/Button";
import { DeleteButton } from "@/ui/DeleteButton";
import { openDialog } from "@/ui/Dialogs";
import { Warnings } from "@/ui/fields";
import { count } from "@/ui/format";
import { Pager } from "@/ui/Pager";
import { Pending } from "@/ui/states";
import { StatusBadge } from "@/ui/StatusBadge";
import { Time } from "@/ui/Time";

import { DocumentDialog } from "./DocumentDialog";

/** A base's documents, the newest first. */
export function Documents({ baseId, total }: { baseId: string; total: number }) {
  const [cursors, setCursors] = useState<string[]>([]);
  const [typed, setTyped] = useState("");
  const [search] = useDebounce(typed.trim(), 200);
  const { data, error } = useLive(DocumentsDocument, {
    id: baseId,
    search: search || undefined,
    before: cursors.at(-1),
  });
  const [deleteDocument] = useMutation(DeleteDocumentDocument);
  const page = data?.knowledgeBase?.documents;
  const edit = (id?: string) => openDialog((close) => <DocumentDialog baseId={baseId} id={id} onClose={close} />);
  return (
    <>
      <div className="section-head">
        <h2>{count(total, "document")}</h2>
        <Button icon={Plus} onClick={() => edit()}>
          Write a document
        </Button>
      </div>
      {(total > 1 || typed) && (
        <input
          type="search"
          aria-label="Filter documents"
          placeholder="Filter by title or source"
          value={typed}
          onChange={({ target }) => {
            setTyped(target.value);
            setCursors([]);
          }}
        />
      )}
      {!page && <Pending error={error} />}
      {search && page?.nodes.length === 0 && <p className="hint">No title or source has this text.</p>}
      <ul className="rows" aria-label="Documents">
        {page?.nodes.toReversed().map((document) => (
          <li key={document.id} className="record">
            <div className="record-text">
              <strong className="truncate">{document.title}</strong>
              {document.source !== document.title && <p className="hint truncate">{document.source}</p>}
              {document.groups.length > 0 && <p className="hint">Only for groups: {document.groups.join(", ")}</p>}
              {document.owner && <p className="hint">Only for owner: {document.owner}</p>}
              {document.error && <p className="run-error">Only its words can be searched. {document.error}</p>}
              <Warnings texts={document.warnings.map((text) => `Warning: ${text}`)} />
            </div>
            <StatusBadge status={document.status} />
            <Time value={document.updatedAt} />
            <div className="buttons">
              <IconButton icon={Pencil} label="Edit document" onClick={() => edit(document.id)} />
              <DeleteButton
                label="Delete document"
                consequence={`“${document.title}” is deleted for good.`}
                onDelete={() => deleteDocument({ variables: { id: document.id } })}
              />
            </div>
          </li>
        ))}
      </ul>
      <Pager
        cursors={cursors}
        older={page?.pageInfo.hasPreviousPage && page.pageInfo.startCursor}
        onChange={setCursors}
      />
    </>
  );
}
