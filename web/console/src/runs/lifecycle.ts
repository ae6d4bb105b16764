import type { RunKind, RunSummaryFragment } from "@/api/generated";

/** Runs have no subscription across sessions. */
export const POLLING = { pollInterval: 2000, skipPollAttempt: () => document.hidden } as const;

export const KIND_LABELS: Record<RunKind, string> = { TURN: "Turn", HANDOFF: "Hand-off", SUBAGENT: "Subagent" };

export const canRetry = (run: RunSummaryFragment) =>
  (run.status === "FAILED" || run.status === "ABORTED") && run.kind !== "SUBAGENT" && !run.dropped;

/** When it was created, started and finished, in milliseconds; `now` for what is yet to come. */
export function timesOf(run: RunSummaryFragment, now: number) {
  const finished = run.finishedAt ? Date.parse(run.finishedAt) : now;
  return {
    created: Date.parse(run.createdAt),
    started: run.startedAt ? Date.parse(run.startedAt) : finished,
    finished,
  };
}
