import type { RunInSessionFragment, RunKind, RunSummaryFragment } from "@/api/generated";

export const KIND_LABELS: Record<RunKind, string> = { TURN: "Turn", HANDOFF: "Hand-off", SUBAGENT: "Subagent" };

/** The server retries a run only while nothing has followed it, and while an agent may answer. */
export function canRetry({ id, status, kind, dropped, agent, origin, session }: RunInSessionFragment) {
  const [latest] = session.runs.nodes;
  const isLatest = kind === "TURN" ? latest?.id === id : kind === "HANDOFF" && latest?.origin?.id === origin?.id;
  return (status === "FAILED" || status === "ABORTED") && isLatest && !dropped && !agent?.deleted && !session.takenOver;
}

/** When it was created, started and finished, in milliseconds; `now` for what is yet to come. */
export function timesOf(run: RunSummaryFragment, now: number) {
  const finished = run.finishedAt ? Date.parse(run.finishedAt) : now;
  return {
    created: Date.parse(run.createdAt),
    started: run.startedAt ? Date.parse(run.startedAt) : finished,
    finished,
  };
}
