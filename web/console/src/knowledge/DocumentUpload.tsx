import { useApolloClient } from "@apollo/client/react";
import { useState, useTransition } from "react";

import { errorMessage } from "@/api/errors";
import { CreateDocumentDocument, KnowledgeBaseDocument } from "@/api/generated";
import { FileDrop } from "@/ui/FileDrop";
import { Notice } from "@/ui/Notice";

export function DocumentUpload({ baseId }: { baseId: string }) {
  const client = useApolloClient();
  const [adding, startAdding] = useTransition();
  const [refusals, setRefusals] = useState<string[]>([]);

  async function add(files: File[]) {
    const refused = [];
    for (const file of files) {
      try {
        const input = { knowledgeBaseId: baseId, title: file.name, text: await readText(file) };
        await client.mutate({ mutation: CreateDocumentDocument, variables: { input } });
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
        Plain text or Markdown, in UTF-8. Each file becomes a document.
      </FileDrop>
      {refusals.length > 0 && (
        <Notice tone="danger" title="Not added">
          <p className="plain-text">{refusals.join("\n")}</p>
        </Notice>
      )}
    </>
  );
}

/** `File.text()` would replace the bytes it can't read, and say nothing. */
async function readText(file: File) {
  const bytes = await file.arrayBuffer();
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch (error) {
    throw new Error("This is not UTF-8 text.", { cause: error });
  }
}
