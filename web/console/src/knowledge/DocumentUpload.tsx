import { useRef, useState } from "react";

import { client } from "@/api/client";
import { errorMessage } from "@/api/errors";
import { DocumentsWithSourceDocument, PutDocumentDocument } from "@/api/generated";
import { readFresh } from "@/api/live";
import { upload } from "@/api/upload";
import { Button } from "@/ui/Button";
import { FileDrop } from "@/ui/FileDrop";
import { count } from "@/ui/format";
import { Notice } from "@/ui/Notice";
import type { Toast } from "@/ui/toast";
import { useBackgroundWork } from "@/ui/useBackgroundWork";
import { useDraft } from "@/ui/useDraft";

import { AudienceFields, toAudience } from "./AudienceFields";

interface Upload {
  file: File;
  audience: ReturnType<typeof toAudience>;
}

interface Outcome extends Upload {
  /** A file is held while the user has not said that it may replace the document of its name. */
  result: "added" | "replaced" | "held" | "refused";
  notes: string[];
}

async function put(baseId: string, { file, audience }: Upload, mayReplace: boolean): Promise<Outcome> {
  const { groups, owner } = audience;
  try {
    const { knowledgeBase } = await readFresh(DocumentsWithSourceDocument, { id: baseId, source: file.name });
    const earlier = knowledgeBase?.documents.nodes.find((each) => each.owner === owner && !each.addedByOwner);
    if (earlier && !mayReplace) {
      const note = `It would replace “${earlier.title}”${earlier.version > 1 ? ", with any edits made to it" : ""}.`;
      return { file, audience, result: "held", notes: [note] };
    }
    // Left out, the groups of an earlier document stay, so that a new file does not open it to everyone.
    const input = { knowledgeBaseId: baseId, source: file.name, owner, groups: groups.length > 0 ? groups : undefined };
    const variables = { input: { ...input, fileId: await upload(file) } };
    const { data } = await client.mutate({ mutation: PutDocumentDocument, variables });
    return { file, audience, result: earlier ? "replaced" : "added", notes: data?.putDocument.document.warnings ?? [] };
  } catch (error) {
    return { file, audience, result: "refused", notes: [errorMessage(error)] };
  }
}

function report(outcomes: Outcome[]) {
  const having = (wanted: Outcome["result"]) => outcomes.filter(({ result }) => result === wanted);
  const [added, replaced] = [having("added"), having("replaced")];
  const summary = `${count(added.length, "document")} added${replaced.length > 0 ? `, ${replaced.length} replaced` : ""}.`;
  return { summary, done: [...added, ...replaced], held: having("held"), refused: having("refused") };
}

const linesOf = (outcomes: Outcome[]) =>
  outcomes.flatMap(({ file, notes }) => (notes.length > 0 ? [`${file.name}: ${notes.join(" ")}`] : [])).join("\n");

function asToast(outcomes: Outcome[]): Toast {
  const { summary, held, refused } = report(outcomes);
  const left = linesOf([...held, ...refused]);
  return left ? { tone: "danger", text: `${summary} Not added:\n${left}` } : { tone: "success", text: summary };
}

export function DocumentUpload({ baseId }: { baseId: string }) {
  const { draft, bind } = useDraft({ groups: "", owner: "" }, `audience of files:${baseId}`);
  const audience = toAudience(draft);
  const [outcomes, setOutcomes] = useState<Outcome[]>([]);
  const [waiting, setWaiting] = useState(0);
  // One file at a time, also across batches, so that each meets the documents of those before it.
  const queue = useRef<Promise<unknown>>(Promise.resolve());
  const inBackground = useBackgroundWork();

  function add(uploads: Upload[], { mayReplace = false } = {}) {
    setWaiting((before) => before + uploads.length);
    const turns = uploads.map((each) => {
      const turn = queue.current.then(async () => {
        const outcome = await put(baseId, each, mayReplace);
        setOutcomes((before) => [...before, outcome]);
        setWaiting((before) => before - 1);
        return outcome;
      });
      queue.current = turn;
      return turn;
    });
    void inBackground(async () => asToast(await Promise.all(turns)));
  }

  const { summary, done, held, refused } = report(outcomes);
  const forget = (some: Outcome[]) => setOutcomes((before) => before.filter((each) => !some.includes(each)));
  function replace() {
    forget(held);
    add(held, { mayReplace: true });
  }
  const readers = [audience.groups.join(", "), audience.owner].filter(Boolean).join(" and ");
  return (
    <>
      <FileDrop
        label="Choose or drop files"
        multiple
        onFiles={(files) => add(files.map((file) => ({ file, audience })))}
      >
        PDF, DOCX, XLSX, PPTX, RTF, HTML, email, CSV or any text.
      </FileDrop>
      <details className="file-audience">
        <summary>New files are {readers ? `only for ${readers}` : "for everyone"}</summary>
        <AudienceFields prefix="Files only for" groups={bind("groups")} owner={bind("owner")} />
        <p className="hint">Without groups, a file that replaces a document keeps that document’s groups.</p>
      </details>
      {(waiting > 0 || done.length > 0) && (
        <Notice
          tone="neutral"
          title={waiting > 0 ? `Adding ${count(waiting, "file")}…` : summary}
          actions={waiting === 0 && <Button onClick={() => forget(done)}>Dismiss</Button>}
        >
          <p className="plain-text">{linesOf(done)}</p>
        </Notice>
      )}
      {held.length > 0 && (
        <Notice
          tone="warning"
          title="Not added, because a document has that name"
          actions={
            <>
              <Button onClick={() => forget(held)}>Leave out</Button>
              <Button onClick={replace}>Replace</Button>
            </>
          }
        >
          <p className="plain-text">{linesOf(held)}</p>
        </Notice>
      )}
      {refused.length > 0 && (
        <Notice tone="danger" title="Not added" actions={<Button onClick={() => forget(refused)}>Dismiss</Button>}>
          <p className="plain-text">{linesOf(refused)}</p>
        </Notice>
      )}
    </>
  );
}
