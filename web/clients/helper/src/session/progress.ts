import type { Part, Run, SessionState } from "./state.js";

/** A call that goes on after its turn. `cancel(runId)` ends it. */
export type PendingCall = Extract<Part, { __typename: "ToolCallPart" }> & { runId: string };

/** The pending calls of the loaded messages, oldest first. */
export function pendingCallsOf({ messages }: Pick<SessionState, "messages">): PendingCall[] {
  return messages.flatMap(({ run, parts }) =>
    parts.flatMap((part) =>
      run && part.__typename === "ToolCallPart" && part.status === "PENDING" ? [{ ...part, runId: run.id }] : [],
    ),
  );
}

export interface TurnEnding {
  failed: Run[];
  stopped: Run | undefined;
}

/** The runs of the latest turn and its hand-offs that ended early. `retry(runId)` runs one again. */
export function turnEndingOf({ runs, activeRun }: Pick<SessionState, "runs" | "activeRun">): TurnEnding {
  const kept = activeRun ? [] : runs.filter((run) => !run.dropped);
  const chain = kept.slice(kept.findLastIndex((run) => run.kind === "TURN"));
  return {
    failed: chain.filter((run) => run.status === "FAILED"),
    stopped: chain.find((run) => run.status === "ABORTED"),
  };
}
