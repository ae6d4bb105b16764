import type { ExperimentRowFragment } from "@/api/generated";
import { count } from "@/ui/format";

const CONCLUSIONS = {
  BETTER: { label: "Better", tone: "success" },
  WORSE: { label: "Worse", tone: "danger" },
  INCONCLUSIVE: { label: "Inconclusive", tone: "neutral" },
};
const UNFINISHED = {
  RUNNING: { label: "Running", tone: "accent" },
  FAILED: { label: "Failed", tone: "danger" },
  CANCELLED: { label: "Stopped", tone: "neutral" },
};

export const outcomeOf = ({ status, summary }: ExperimentRowFragment) =>
  status === "COMPLETED" ? CONCLUSIONS[summary.conclusion] : UNFINISHED[status];

export function Outcome({ experiment }: { experiment: ExperimentRowFragment }) {
  const { label, tone } = outcomeOf(experiment);
  return (
    <span className="badge" data-tone={tone}>
      {label}
    </span>
  );
}

export function tally({ summary: { better, worse, unchanged, passed, finished } }: ExperimentRowFragment) {
  if (better + worse + unchanged === 0) return `${passed} of ${count(finished, "trial")} passed`;
  return `${worse} worse, ${better} better, ${unchanged} unchanged`;
}

/** What an experiment tried. Each saved state of a draft has a negative version. */
export function subjectOf({ agentVersion }: ExperimentRowFragment, draft: { version: number } | null) {
  if (agentVersion > 0) return `Version ${agentVersion}`;
  return agentVersion === draft?.version ? "The draft" : "An earlier draft";
}
