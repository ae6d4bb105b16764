import { useMutation } from "@apollo/client/react";
import { Square } from "lucide-react";
import { useState } from "react";
import { Link, useLocation } from "wouter";

import { CancelExperimentDocument, DeleteExperimentDocument, ExperimentDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { Button } from "@/ui/Button";
import { DeleteButton } from "@/ui/DeleteButton";
import { Facts } from "@/ui/Facts";
import { count } from "@/ui/format";
import { Notice } from "@/ui/Notice";
import { Pager } from "@/ui/Pager";
import { NotFound, Pending } from "@/ui/states";
import { dollars } from "@/usage/measures";

import { Comparison } from "./Comparison";
import { Outcome, passes, subjectOf } from "./Outcome";
import { NextLink, Step } from "./Step";
import { type Progress, stepHref } from "./steps";

const signed = new Intl.NumberFormat(undefined, { maximumFractionDigits: 0, signDisplay: "exceptZero" });
const points = (share: number) => signed.format(100 * share);

export function ExperimentResults({ id, agent }: Progress & { id: string }) {
  const [, navigate] = useLocation();
  const [cursors, setCursors] = useState<string[]>([]);
  const { data, error } = useLive(ExperimentDocument, { id, after: cursors.at(-1) });
  const [cancel] = useMutation(CancelExperimentDocument, { variables: { id } });
  const [remove] = useMutation(DeleteExperimentDocument, { variables: { id } });
  const back = stepHref(agent.id, "experiments");
  if (!data) return <Pending error={error} />;
  const { experiment } = data;
  if (experiment?.agent.id !== agent.id) return <NotFound noun="experiment" back={back} />;

  const { summary, results, status } = experiment;
  const { difference } = summary;
  const isOfDraft = experiment.agentVersion === agent.draft?.version;
  const actions = (
    <>
      <DeleteButton
        label="Delete experiment"
        consequence="Its results are deleted. The cases stay."
        onDelete={() => remove().then(() => navigate(back))}
      />
      {status === "RUNNING" && (
        <Button icon={Square} onClick={cancel}>
          Stop
        </Button>
      )}
      <Link href={stepHref(agent.id, "draft")} className="button">
        Edit the draft
      </Link>
      {isOfDraft && <NextLink href={stepHref(agent.id, "rollout")}>Go on to publish</NextLink>}
    </>
  );
  const hint = `${subjectOf(experiment, agent.draft)} beside the past replies, with the worse ones first.`;
  return (
    <Step title="Results" hint={hint} actions={actions}>
      {experiment.error && <Notice tone="danger">{experiment.error}</Notice>}
      <Facts
        facts={{
          Outcome: (
            <span role="status">
              <Outcome experiment={experiment} />
            </span>
          ),
          Worse: summary.worse,
          Better: summary.better,
          Unchanged: summary.unchanged,
          "Not compared": summary.notCompared > 0 && summary.notCompared,
          Checks: passes(experiment),
          Spent: experiment.cost === null ? count(experiment.tokens, "token") : dollars(experiment.cost),
        }}
      />
      {status === "RUNNING" && <progress aria-label="Trials" max={summary.trials} value={summary.finished} />}
      {status !== "RUNNING" && difference && (
        <p className="muted">
          The share of replies that pass changed by {points(difference.mean)} points, with a 95% interval from{" "}
          {points(difference.low)} to {points(difference.high)}.
          {summary.conclusion === "INCONCLUSIVE" && " Chance may explain that. More cases would tell."}
        </p>
      )}
      <ul className="comparisons" aria-label="Results">
        {results.edges.map(({ cursor, node }) => (
          <Comparison key={cursor} result={node} />
        ))}
      </ul>
      <Pager
        labels={["Previous", "Next"]}
        cursors={cursors}
        older={results.pageInfo.hasNextPage && results.pageInfo.endCursor}
        onChange={setCursors}
      />
    </Step>
  );
}
