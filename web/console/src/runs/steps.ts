import { isUnfinished } from "gql-server-client";

import type { ModelCallRowFragment, RunStepsFragment } from "@/api/generated";
import { decisionText, progressText } from "@/ui/format";
import { lookOf, type Status } from "@/ui/status";

/** One row under a run in the waterfall. */
export interface Step {
  id: string;
  kind: string;
  name: string;
  /** Null for a call that was never made, or was stored without its times. */
  startedAt: string | null;
  /** "open" while it goes on, and null if its end is not known. */
  finishedAt: string | null;
  tone: string;
  /** What became of it, if that is more than "it was done". */
  outcome?: string | undefined;
  modelCall?: ModelCallRowFragment;
  /** Set for a tool call or a command. */
  messageId?: string;
}

type Interrupt = RunStepsFragment["interrupts"][number];

const PURPOSES = { STEP: "Model call", SUMMARY: "Summary", TITLE: "Title", LABEL: "Label", JUDGE: "Verdict" };
const WAITS = { APPROVAL: "Approval", QUESTION: "Question", CLIENT_TOOL: "The app’s tool", AUTHORIZATION: "Sign-in" };
const UNANSWERED = { PENDING: "Waiting", CANCELLED: "Cancelled", EXPIRED: "Expired" };

function modelStep(call: ModelCallRowFragment): Step {
  const wasStopped = call.error?.code === "ABORTED";
  return {
    id: call.id,
    kind: PURPOSES[call.purpose],
    name: call.model,
    startedAt: call.startedAt,
    finishedAt: call.finishedAt ?? "open",
    tone: wasStopped ? "neutral" : call.error ? "danger" : "accent",
    outcome: wasStopped ? "Stopped" : call.error ? "Failed" : undefined,
    modelCall: call,
  };
}

function waitStep(interrupt: Interrupt): Step {
  const { id, kind, status, toolCall, createdAt, resolvedAt, expiresAt } = interrupt;
  return {
    id,
    kind: WAITS[kind],
    name: toolCall?.name ?? "",
    startedAt: createdAt,
    finishedAt: status === "PENDING" ? "open" : status === "EXPIRED" ? expiresAt : resolvedAt,
    tone: "warning",
    outcome: status === "RESOLVED" ? decisionText(interrupt) : UNANSWERED[status],
  };
}

const OPEN_CALLS: Status[] = ["RUNNING", "AWAITING_INPUT", "PENDING"];

function callSteps({ messages }: RunStepsFragment): Step[] {
  return messages.nodes.flatMap((message) =>
    message.parts.flatMap((part) => {
      if (part.__typename !== "ToolCallPart" && part.__typename !== "CommandPart") return [];
      const subrun = part.__typename === "ToolCallPart" ? part.subrun : null;
      const startedAt = part.startedAt ?? subrun?.createdAt ?? null;
      const isOpen = subrun ? isUnfinished(subrun) : OPEN_CALLS.includes(part.status);
      const progress = part.__typename === "ToolCallPart" && progressText(part);
      return {
        id: part.id,
        ...(part.__typename === "CommandPart"
          ? { kind: "Command", name: part.command }
          : { kind: "Tool", name: part.name }),
        startedAt,
        finishedAt: isOpen ? "open" : (part.finishedAt ?? subrun?.finishedAt ?? null),
        tone: part.status === "RUNNING" ? "success" : lookOf(part.status).tone,
        outcome: progress || (isOpen && !startedAt ? "Waiting" : outcomeOf(part.status)),
        messageId: message.id,
      };
    }),
  );
}

const outcomeOf = (status: Status) => (status === "SUCCEEDED" ? undefined : lookOf(status).label);

/** A run's model calls, tool calls and waits, in the order in which they began. */
export function stepsOf(run: RunStepsFragment): Step[] {
  const askedAt = new Map(run.interrupts.map(({ toolCall, createdAt }) => [toolCall?.id, createdAt]));
  // A call without a time stands after the wait for it, or else at the end.
  const place = ({ id, startedAt }: Step) => Date.parse(startedAt ?? askedAt.get(id) ?? "9999");
  const steps = [...run.modelCalls.map(modelStep), ...run.interrupts.map(waitStep), ...callSteps(run)];
  return steps.sort((a, b) => place(a) - place(b));
}
