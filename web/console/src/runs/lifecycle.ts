import type { RunInSessionFragment, RunKind, RunSummaryFragment } from "@/api/generated";
import { messageHref } from "@/sessions/labels";

export const KIND_LABELS: Record<RunKind, string> = { TURN: "Turn", HANDOFF: "Hand-off", SUBAGENT: "Subagent" };

/** The server retries a run only while nothing has followed it, and while an agent may answer. */
export function canRetry({ id, status, kind, dropped, agent, origin, session }: RunInSessionFragment) {
  const [latest] = session.runs.nodes;
  const isLatest = kind === "TURN" ? latest?.id === id : kind === "HANDOFF" && latest?.origin?.id === origin?.id;
  const isWithStaff = session.takenOver || session.lastMessage?.fromStaff;
  return (status === "FAILED" || status === "ABORTED") && isLatest && !dropped && !agent?.deleted && !isWithStaff;
}

/** When it was created, started and finished, in milliseconds, with `now` for what is yet to come. */
export function timesOf(run: RunSummaryFragment, now: number) {
  const finished = run.finishedAt ? Date.parse(run.finishedAt) : now;
  const started = run.startedAt ? Date.parse(run.startedAt) : finished;
  return { created: Date.parse(run.createdAt), started, finished, took: finished - started - 1000 * run.idleSeconds };
}

/** Where the run is in its session's transcript. A subagent shows in the reply that called it. */
export function transcriptHref(run: RunInSessionFragment) {
  const shown = run.parent ?? run;
  const [message] = shown.messages.nodes;
  const isPlaced = shown.kind !== "SUBAGENT" && message?.sequence != null;
  return isPlaced ? messageHref(run.session.id, message.id) : `/sessions/${run.session.id}`;
}
