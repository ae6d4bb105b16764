import { useState } from "react";

import type { ModelCallRowFragment } from "@/api/generated";
import { duration, tokens } from "@/ui/format";
import { lookOf } from "@/ui/status";
import { StatusBadge } from "@/ui/StatusBadge";
import { dollars } from "@/usage/measures";

import { timesOf } from "./lifecycle";
import { ModelCallDialog } from "./ModelCallDialog";
import type { TreeNode } from "./readRun";
import { RunLink } from "./RunLink";

const PURPOSES = { STEP: "Model call", SUMMARY: "Summary", TITLE: "Title" };

/** The waterfall: each run of the tree, and under it its model calls and the tools between them. */
export function RunTree({ nodes, now }: { nodes: TreeNode[]; now: number }) {
  const [openedId, setOpenedId] = useState<string>();
  const opened = nodes.flatMap(({ calls }) => calls).find(({ id }) => id === openedId);
  const endOf = (call: ModelCallRowFragment) => (call.finishedAt ? Date.parse(call.finishedAt) : now);

  const first = Math.min(...nodes.map(({ run }) => timesOf(run, now).started));
  const span = Math.max(1, ...nodes.map(({ run }) => timesOf(run, now).finished - first));
  const share = (milliseconds: number) => `${Math.max(0, (100 * milliseconds) / span)}%`;
  const sum = (key: "inputTokens" | "outputTokens" | "cost") =>
    nodes.reduce((total, { run }) => total + (run.usage?.[key] ?? 0), 0);
  const isPriced = nodes.some(({ run }) => run.usage) && nodes.every(({ run }) => run.usage?.cost !== null);

  const bar = (start: number, end: number, tone: string, hasBegun = true) => (
    <>
      <div className="track" title={`Started after ${duration(start - first)}`}>
        <span data-tone={tone} style={{ marginInlineStart: share(start - first), width: share(end - start) }} />
      </div>
      <span className="hint">{hasBegun && duration(end - start)}</span>
    </>
  );

  return (
    <>
      {opened && <ModelCallDialog call={opened} onClose={() => setOpenedId(undefined)} />}
      <ul className="rows" aria-label="Run tree">
        {nodes.map(({ run, calls, depth }) => {
          const { started, finished } = timesOf(run, now);
          const indent = (extra: number) => ({ paddingInlineStart: `${depth * 1.25 + extra}rem` });
          return (
            <li key={run.id} aria-level={depth + 1}>
              <div className="tree-row">
                <div className="tree-name" style={indent(0)}>
                  <RunLink run={run} />
                  {run.handoffText && <p className="hint plain-text">{run.handoffText}</p>}
                  {depth > 0 && run.error && <p className="run-error">{run.error.message}</p>}
                </div>
                <StatusBadge status={run.status} />
                {bar(started, finished, lookOf(run.status).tone, run.startedAt !== null)}
                <Spending usage={run.usage} />
              </div>
              {calls.map((call, index) => {
                const before = calls[index - 1];
                const followsTools = call.purpose !== "TITLE" && before?.purpose === "STEP" && !before.error;
                return (
                  <div key={call.id} className="tree-calls">
                    {followsTools && (
                      <div className="tree-row">
                        <span className="hint gap-name" style={indent(2)}>
                          Tools and waiting
                        </span>
                        <span />
                        {bar(endOf(before), Date.parse(call.startedAt), "neutral")}
                      </div>
                    )}
                    <div className="tree-row">
                      <button
                        type="button"
                        className="call-name truncate"
                        style={indent(2)}
                        onClick={() => setOpenedId(call.id)}
                      >
                        {PURPOSES[call.purpose]} <span className="hint">{call.model}</span>
                      </button>
                      <span className="run-error truncate">{call.error?.code}</span>
                      {bar(Date.parse(call.startedAt), endOf(call), call.error ? "danger" : "accent")}
                      <Spending usage={call.finishedAt ? call.usage : null} />
                    </div>
                  </div>
                );
              })}
            </li>
          );
        })}
      </ul>
      <p className="hint">
        In all: {duration(span)}. Tokens:{" "}
        {tokens({ inputTokens: sum("inputTokens"), outputTokens: sum("outputTokens") })}.
        {isPriced && ` Cost: ${dollars(sum("cost"))}.`}
      </p>
    </>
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
