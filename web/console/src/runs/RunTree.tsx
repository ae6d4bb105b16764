import type { RunSummaryFragment } from "@/api/generated";
import { duration, tokens } from "@/ui/format";
import { Pending } from "@/ui/states";
import { lookOf } from "@/ui/status";
import { StatusBadge } from "@/ui/StatusBadge";

import { timesOf } from "./lifecycle";
import { RunLink } from "./RunLink";
import { useRunTree } from "./useRunTree";

export function RunTree({ run: root, now }: { run: RunSummaryFragment & { chainFinished: boolean }; now: number }) {
  const { nodes, error } = useRunTree(root);
  if (error) return <Pending error={error} />;

  const first = timesOf(root, now).started;
  const span = Math.max(1, ...nodes.map(({ run }) => timesOf(run, now).finished - first));
  const share = (milliseconds: number) => `${Math.max(0, (100 * milliseconds) / span)}%`;
  const sum = (key: "inputTokens" | "outputTokens") =>
    nodes.reduce((total, { run }) => total + (run.usage?.[key] ?? 0), 0);

  return (
    <>
      <ul className="rows" aria-label="Run tree">
        {nodes.map(({ run, depth }) => {
          const { started, finished } = timesOf(run, now);
          return (
            <li key={run.id} className="tree-row" aria-level={depth + 1}>
              <div className="tree-name" style={{ paddingInlineStart: `${depth * 1.25}rem` }}>
                <RunLink run={run} />
                {run.handoffText && <p className="hint truncate">{run.handoffText}</p>}
                {depth > 0 && run.error && <p className="run-error">{run.error.message}</p>}
              </div>
              <StatusBadge status={run.status} />
              <div className="track" title={`Started after ${duration(started - first)}`}>
                <span
                  data-tone={lookOf(run.status).tone}
                  style={{ marginInlineStart: share(started - first), width: share(finished - started) }}
                />
              </div>
              <span className="hint">{run.startedAt && duration(finished - started)}</span>
              <span className="hint wide-only">{run.usage && tokens(run.usage)}</span>
            </li>
          );
        })}
      </ul>
      <p className="hint">
        In all: {duration(span)}. Tokens:{" "}
        {tokens({ inputTokens: sum("inputTokens"), outputTokens: sum("outputTokens") })}.
      </p>
    </>
  );
}
