import { openDialog } from "@/ui/Dialogs";
import { duration, tokens } from "@/ui/format";
import { lookOf } from "@/ui/status";
import { StatusBadge } from "@/ui/StatusBadge";
import { dollars } from "@/usage/measures";

import { CallDialog } from "./CallDialog";
import { timesOf } from "./lifecycle";
import { ModelCallDialog } from "./ModelCallDialog";
import type { TreeNode } from "./readRun";
import { RunLink } from "./RunLink";
import type { Step } from "./steps";

/** The stretch of time that the bars are drawn on, in milliseconds. */
interface Axis {
  first: number;
  span: number;
  now: number;
}

const indent = (depth: number) => ({ marginInlineStart: `${depth * 1.25}rem` });

function openStep({ id, modelCall, messageId }: Step) {
  if (modelCall) openDialog((close) => <ModelCallDialog call={modelCall} onClose={close} />);
  else if (messageId) openDialog((close) => <CallDialog messageId={messageId} id={id} onClose={close} />);
}

/** The waterfall: each run of the tree, and under it its model calls, tool calls and waits. */
export function RunTree({ nodes, now }: { nodes: TreeNode[]; now: number }) {
  const first = Math.min(...nodes.map(({ run }) => timesOf(run, now).started));
  const axis = { first, now, span: Math.max(1, ...nodes.map(({ run }) => timesOf(run, now).finished - first)) };
  const sum = (key: "inputTokens" | "outputTokens" | "cost") =>
    nodes.reduce((total, { run }) => total + (run.usage?.[key] ?? 0), 0);
  const isCounted = nodes.some(({ run }) => run.usage);
  const isPriced = isCounted && nodes.every(({ run }) => run.usage?.cost !== null);

  return (
    <>
      <ul className="rows" aria-label="Run tree">
        {nodes.map(({ run, steps, depth }) => {
          const { started, finished, took } = timesOf(run, now);
          return (
            <li key={run.id} aria-level={depth + 1}>
              <div className="tree-row">
                <div className="tree-name" style={indent(depth)}>
                  <RunLink run={run} />
                  {run.handoffText && <p className="hint plain-text">{run.handoffText}</p>}
                  {depth > 0 && run.error && <p className="run-error">{run.error.message}</p>}
                </div>
                <StatusBadge status={run.status} />
                <Bar axis={axis} start={started} end={finished} tone={lookOf(run.status).tone} />
                <span className="hint">{run.startedAt && duration(took)}</span>
                <Spending usage={run.usage} />
              </div>
              {steps.map((step) => (
                <StepRow key={step.id} {...{ step, depth, axis }} onOpen={() => openStep(step)} />
              ))}
            </li>
          );
        })}
      </ul>
      <p className="hint">
        From start to end: {duration(axis.span)}.
        {isCounted && ` Tokens: ${tokens({ inputTokens: sum("inputTokens"), outputTokens: sum("outputTokens") })}.`}
        {isPriced && ` Cost: ${dollars(sum("cost"))}.`}
      </p>
    </>
  );
}

function StepRow({ step, depth, axis, onOpen }: { step: Step; depth: number; axis: Axis; onOpen: () => void }) {
  const { startedAt, finishedAt, modelCall } = step;
  const start = startedAt ? Date.parse(startedAt) : undefined;
  const end = finishedAt === "open" ? axis.now : finishedAt ? Date.parse(finishedAt) : undefined;
  const name = (
    <>
      {step.kind} <span className="hint">{step.name}</span>
    </>
  );
  return (
    <div className="tree-row tree-step">
      {modelCall || step.messageId ? (
        <button type="button" className="step-name truncate" style={indent(depth)} onClick={onOpen}>
          {name}
        </button>
      ) : (
        <span className="step-name truncate" style={indent(depth)}>
          {name}
        </span>
      )}
      <span className={step.tone === "danger" ? "run-error" : "hint"}>{step.outcome}</span>
      {start !== undefined && (
        <>
          <Bar axis={axis} start={start} end={end ?? start} tone={step.tone} />
          <span className="hint">{end !== undefined && duration(end - start)}</span>
        </>
      )}
      {modelCall?.finishedAt && <Spending usage={modelCall.usage} />}
    </div>
  );
}

function Bar({ axis: { first, span }, start, end, tone }: { axis: Axis; start: number; end: number; tone: string }) {
  const share = (milliseconds: number) => `${Math.max(0, (100 * milliseconds) / span)}%`;
  // Something short at the very end would otherwise be drawn past the track.
  const marginInlineStart = `min(${share(start - first)}, 100% - 3px)`;
  return (
    <div className="track" title={`Started after ${duration(start - first)}`}>
      <span data-tone={tone} style={{ marginInlineStart, width: share(end - start) }} />
    </div>
  );
}

function Spending({ usage }: { usage: TreeNode["run"]["usage"] }) {
  return (
    <span className="hint wide-only">
      {usage && tokens(usage)}
      {usage?.cost != null && ` · ${dollars(usage.cost)}`}
    </span>
  );
}
