import { type Message, type Run, turnEndingOf } from "gql-server-client";

import { inLocalTime, toTheUser } from "@/api/errors";
import { RetryButton } from "@/runs/RetryButton";
import { Button } from "@/ui/Button";
import { Notice } from "@/ui/Notice";
import { Time } from "@/ui/Time";

import { useChat } from "./useChat";

const nameOf = (run: Run) => run.agent?.name ?? run.name;

/** What the latest turn is doing, or why it ended early. */
export function TurnStatus({ last }: { last: Message | undefined }) {
  const { store, runs, activeRun, takenOver, forStaff, approves, isUser, customer, showing } = useChat();
  if (showing === "branch") return <div className="message turn-status" />;
  // Once staff have answered, how the agent's turn ended is past, and it can't be run again.
  const { failed, stopped } = turnEndingOf({ runs: last?.fromStaff ? [] : runs, activeRun });
  const canGoOn = !takenOver && showing === "transcript";
  const awaited = forStaff ? (approves ? "you" : "staff") : isUser ? "you" : customer || "the user";
  const retry = (run: Run) => canGoOn && !run.agent?.deleted && <RetryButton runId={run.id} />;
  const goOn = canGoOn && isUser && !last?.agent?.deleted && (
    <Button onClick={() => store.send("Continue from where you stopped.", { agentId: last?.agent?.id })}>
      Continue
    </Button>
  );
  return (
    <div className="message turn-status">
      <p role="status" className="activity" data-working={activeRun?.status === "RUNNING"}>
        {activeRun && !activeRun.lastError && activityOf(activeRun, awaited)}
        {takenOver && "Staff have taken over, so no agent answers."}
      </p>
      {activeRun?.lastError && (
        <Notice tone="warning" title={`${nameOf(activeRun)} will try again`}>
          {activeRun.lastError.message}{" "}
          {activeRun.nextAttemptAt && (
            <p>
              Next attempt: <Time value={activeRun.nextAttemptAt} exact />
            </p>
          )}
        </Notice>
      )}
      {failed.map((run) => (
        <Notice key={run.id} tone="danger" title={`${nameOf(run)} failed`} actions={retry(run)}>
          {(isUser ? toTheUser : inLocalTime)(run.error?.message ?? "")} <code>{run.error?.code}</code>
        </Notice>
      ))}
      {stopped && !takenOver && (
        <Notice tone="neutral" actions={retry(stopped)}>
          This reply was stopped.
        </Notice>
      )}
      {!activeRun && last?.finishReason === "LENGTH" && last.state === "COMPLETE" && (
        <Notice tone="neutral" actions={goOn}>
          This reply was cut at the model’s token limit.
        </Notice>
      )}
    </div>
  );
}

function activityOf(run: Run, awaited: string) {
  const name = nameOf(run);
  if (run.status === "INTERRUPTED") return `${name} is waiting for ${awaited}`;
  if (run.status === "QUEUED") return "Waiting for a worker…";
  return run.attempt > 1 ? `${name} is working (attempt ${run.attempt})…` : `${name} is working…`;
}
