import { useApolloClient } from "@apollo/client/react";
import { useState, useTransition } from "react";

import { authorization } from "@/api/credential";
import { errorMessage } from "@/api/errors";
import { KnowledgeBaseDocument, PutDocumentDocument } from "@/api/generated";
import { FileDrop } from "@/ui/FileDrop";
import { Notice } from "@/ui/Notice";

async function upload(file: File) {
  const body = new FormData();
  body.set("file", file);
  const response = await fetch("files", { method: "POST", headers: authorization, body });
  const { id, errors } = (await response.json().catch(() => ({}))) as { id?: string; errors?: { message: string }[] };
  if (!id) throw new Error(errors?.[0]?.message ?? `The server answered with status ${response.status}.`);
  return id;
}

export function DocumentUpload({ baseId }: { baseId: string }) {
  const client = useApolloClient();
  const [adding, startAdding] = useTransition();
  const [refusals, setRefusals] = useState<string[]>([]);

  async function add(files: File[]) {
    const refused = [];
    for (const file of files) {
      try {
        const input = { knowledgeBaseId: baseId, source: file.name, fileId: await upload(file) };
        await client.mutate({ mutation: PutDocumentDocument, variables: { input } });
      } catch (error) {
        refused.push(`${file.name}: ${errorMessage(error)}`);
      }
    }
    setRefusals(refused);
    await client.refetchQueries({ include: [KnowledgeBaseDocument] });
  }

  return (
    <>
      <FileDrop
        label={adding ? "Adding…" : "Choose or drop files"}
        multiple
        onFiles={(files) => startAdding(() => add(files))}
      >
        PDF, DOCX, HTML, Markdown, CSV or text. A file replaces an earlier one of the same name.
      </FileDrop>
      {refusals.length > 0 && (
        <Notice tone="danger" title="Not added">
          <p className="plain-text">{refusals.join("\n")}</p>
        </Notice>
      )}
    </>
  );
}
