import { authorization } from "@/api/credential";
import { refusalMessage } from "@/api/errors";

export interface ImportProgress {
  type: "progress" | "done";
  bytes: number;
  totalBytes: number;
  imported: number;
  skipped: number;
  failed: number;
}

export interface ImportProblem {
  type: "warning" | "error";
  line: number;
  message: string;
}

type ReportLine = ImportProgress | ImportProblem | { type: "aborted"; message: string };

async function accepted(request: Promise<Response>) {
  const response = await request;
  if (response.ok) return response;
  throw new Error(refusalMessage(response.status, await response.text()));
}

async function* lines(body: NonNullable<Response["body"]>) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const whole = (rest + chunk.value).split("\n");
    rest = whole.pop() ?? "";
    yield* whole;
  }
}

export async function importSessions(file: File, onReport: (line: ImportProgress | ImportProblem) => void) {
  const headers = { ...authorization, "Content-Type": "application/x-ndjson" };
  const { body } = await accepted(fetch("import", { method: "POST", headers, body: file }));
  for await (const text of body ? lines(body) : []) {
    const line = JSON.parse(text) as ReportLine;
    if (line.type === "aborted") throw new Error(line.message);
    onReport(line);
    if (line.type === "done") return;
  }
  throw new Error("The connection ended early. Import the file again: what is already there is skipped.");
}

/** Fetched rather than linked to, because a link can't carry the key. */
export async function exportSessions(format: string, session: { id: string; title: string | null } | undefined) {
  const query = new URLSearchParams(session ? { format, session: session.id } : { format });
  const response = await accepted(fetch(`export?${query}`, { headers: authorization }));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob());
  link.download = `${session ? (session.title ?? session.id) : "sessions"}.${format}.jsonl`;
  link.click();
  URL.revokeObjectURL(link.href);
}
