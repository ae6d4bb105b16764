import { authorization } from "@/api/credential";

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
  const body = (await response.json().catch(() => ({}))) as { errors?: { message: string }[] };
  throw new Error(body.errors?.[0]?.message ?? `The server answered with status ${response.status}.`);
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
export async function exportSessions(format: string, session: string | undefined) {
  const query = new URLSearchParams(session ? { format, session } : { format });
  const response = await accepted(fetch(`export?${query}`, { headers: authorization }));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob());
  link.download = `${session ?? "sessions"}.${format}.jsonl`;
  link.click();
  URL.revokeObjectURL(link.href);
}
