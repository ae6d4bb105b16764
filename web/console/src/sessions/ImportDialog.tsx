import { useState } from "react";

import { errorMessage } from "@/api/errors";
import { Button } from "@/ui/Button";
import { Dialog } from "@/ui/Dialog";
import { FileDrop } from "@/ui/FileDrop";
import { count } from "@/ui/format";
import { Notice } from "@/ui/Notice";
import type { Toast } from "@/ui/toast";
import { useBackgroundWork } from "@/ui/useBackgroundWork";

import { type ImportProblem, type ImportProgress, importSessions } from "./transfer";

const MOST_PROBLEMS_SHOWN = 100;

interface Report {
  progress?: ImportProgress;
  problems: ImportProblem[];
  problemCount: number;
  failure?: string;
}

function withLine(report: Report, line: ImportProgress | ImportProblem): Report {
  if (!("line" in line)) return { ...report, progress: line };
  const problems = [...report.problems, line].slice(0, MOST_PROBLEMS_SHOWN);
  return { ...report, problems, problemCount: report.problemCount + 1 };
}

function asToast(file: File, { progress, problems, problemCount, failure }: Report): Toast {
  const lines = [
    `${file.name}: ${count(progress?.imported ?? 0, "session")} imported, ${progress?.failed ?? 0} left out.`,
    failure,
    ...problems.map(({ line, message }) => `Line ${line}: ${message}`),
    problemCount > problems.length && `And ${problemCount - problems.length} more.`,
  ];
  return { tone: failure || problemCount > 0 ? "danger" : "success", text: lines.filter(Boolean).join("\n") };
}

export function ImportDialog({ onClose }: { onClose: () => void }) {
  const [report, setReport] = useState<Report>();
  const running = report && !report.failure && report.progress?.type !== "done";

  async function run(file: File): Promise<Toast> {
    let latest: Report = { problems: [], problemCount: 0 };
    setReport(latest);
    try {
      await importSessions(file, (line) => setReport((latest = withLine(latest, line))));
    } catch (error) {
      setReport((latest = { ...latest, failure: errorMessage(error) }));
    }
    return asToast(file, latest);
  }
  const inBackground = useBackgroundWork();
  const start = ([file]: File[]) => file && void inBackground(() => run(file));

  return (
    <Dialog title="Import sessions" onClose={onClose}>
      <div className="form">
        {running ? (
          <progress aria-label="Importing" value={report.progress?.bytes} max={report.progress?.totalBytes} />
        ) : (
          <FileDrop label="Choose or drop a file" onFiles={start}>
            An export from gql-server, ChatGPT, Claude or Nexus, or OpenAI or ShareGPT chats, as JSON, JSONL or a zip.
            Importing a file twice adds nothing.
          </FileDrop>
        )}
        {report && <Outcome {...report} />}
        <div className="form-footer">
          <div className="buttons">
            <Button onClick={onClose}>{running ? "Go on in the background" : "Done"}</Button>
          </div>
        </div>
      </div>
    </Dialog>
  );
}

function Outcome({ progress, problems, problemCount, failure }: Report) {
  return (
    <>
      {progress && (
        <p role="status">
          <strong>{count(progress.imported, "session")} imported</strong>, {progress.skipped} already there,{" "}
          {progress.failed} left out.
        </p>
      )}
      {failure && <Notice tone="danger">{failure}</Notice>}
      {problems.length > 0 && (
        <ul className="import-problems" aria-label="Problems" tabIndex={0}>
          {problems.map(({ type, line, message }, index) => (
            <li key={index}>
              <span className="badge" data-tone={type === "error" ? "danger" : "warning"}>
                Line {line}
              </span>{" "}
              {message}
            </li>
          ))}
          {problemCount > problems.length && <li>And {problemCount - problems.length} more.</li>}
        </ul>
      )}
    </>
  );
}
