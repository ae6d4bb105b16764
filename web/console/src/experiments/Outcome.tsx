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

/** It counts only the trials that got a verdict. */
export function passes({ summary: { passed, failed } }: ExperimentRowFragment) {
  return passed + failed > 0 ? `${passed} of ${count(passed + failed, "trial")} passed` : "No verdicts";
}

export function tally(experiment: ExperimentRowFragment) {
  const { better, worse, unchanged } = experiment.summary;
  return better + worse + unchanged > 0
    ? `${worse} worse, ${better} better, ${unchanged} unchanged`
    : passes(experiment);
}

/** What an experiment tried. Each saved state of a draft has a negative version. */
export function subjectOf({ agentVersion }: ExperimentRowFragment, draft: { version: number } | null) {
  if (agentVersion > 0) return `Version ${agentVersion}`;
  return agentVersion === draft?.version ? "The draft" : "An earlier draft";
}
