import { useApolloClient } from "@apollo/client/react";
import { useState, useTransition } from "react";

import { errorMessage } from "@/api/errors";
import { PutDocumentDocument } from "@/api/generated";
import { upload } from "@/api/upload";
import { FileDrop } from "@/ui/FileDrop";
import { count } from "@/ui/format";
import { Notice } from "@/ui/Notice";
import type { Toast } from "@/ui/toast";
import { useBackgroundWork } from "@/ui/useBackgroundWork";

export function DocumentUpload({ baseId }: { baseId: string }) {
  const client = useApolloClient();
  const [adding, startAdding] = useTransition();
  const [refusals, setRefusals] = useState<string[]>([]);
  const inBackground = useBackgroundWork();

  async function add(files: File[]): Promise<Toast> {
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
    const added = `${count(files.length - refused.length, "document")} added.`;
    return { tone: refused.length > 0 ? "danger" : "success", text: [added, ...refused].join("\n") };
  }

  return (
    <>
      <FileDrop
        label={adding ? "Adding…" : "Choose or drop files"}
        multiple
        onFiles={(files) => startAdding(() => inBackground(() => add(files)))}
      >
        PDF, DOCX, XLSX, PPTX, RTF, HTML, email, CSV or any text. A file replaces an earlier one of the same name.
      </FileDrop>
      {refusals.length > 0 && (
        <Notice tone="danger" title="Not added">
          <p className="plain-text">{refusals.join("\n")}</p>
        </Notice>
      )}
    </>
  );
}
