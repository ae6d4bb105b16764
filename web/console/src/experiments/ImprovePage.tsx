import "./experiments.css";

import { Link } from "wouter";

import { AgentTabs } from "@/agents/AgentTabs";
import { ImprovementDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { count } from "@/ui/format";
import { useKept } from "@/ui/kept";
import { Notice } from "@/ui/Notice";
import { Page } from "@/ui/Page";
import { NotFound, Pending } from "@/ui/states";

import { CasesStep } from "./CasesStep";
import { ChatStep } from "./ChatStep";
import { DraftStep } from "./DraftStep";
import { ExperimentResults } from "./ExperimentResults";
import { ExperimentsStep } from "./ExperimentsStep";
import { NewCase } from "./NewCase";
import { outcomeOf } from "./Outcome";
import { rolloutState, RolloutStep } from "./RolloutStep";
import { type Progress, stepHref, type StepName } from "./steps";

/** The path by which an agent is improved. `item` is the reply or the experiment that a step has open. */
export function ImprovePage({ id, step = "cases", item }: { id: string; step?: string; item?: string }) {
  const { data, error } = useLive(ImprovementDocument, { id });
  const [unsaved] = useKept(`draft:${id}`);
  if (!data) return <Pending error={error} />;
  if (!data.agent || data.agent.deleted) return <NotFound noun="agent" back="/agents" />;

  // A rollout is of no more interest once a later version is live.
  const { rollout, version } = data.agent;
  const agent = { ...data.agent, rollout: rollout && rollout.version >= version ? rollout : null };
  const tested = data.experiments.nodes.find(({ agentVersion }) => agentVersion === agent.draft?.version);
  const progress: Progress = { agent, caseCount: data.cases.totalCount, tested };
  const steps = {
    cases: {
      label: "Cases",
      state: count(progress.caseCount, "case"),
      view: item ? <NewCase key={item} agentId={id} messageId={item} /> : <CasesStep {...progress} />,
    },
    draft: {
      label: "Draft",
      state: unsaved ? "Not saved" : agent.draft ? "Saved" : "None",
      view: <DraftStep {...progress} />,
    },
    chat: { label: "Test chat", state: agent.draft ? "Ready" : "No draft", view: <ChatStep {...progress} /> },
    experiments: {
      label: "Experiment",
      state: tested ? outcomeOf(tested).label : agent.draft ? "Not run" : "No draft",
      view: item ? <ExperimentResults key={item} id={item} {...progress} /> : <ExperimentsStep {...progress} />,
    },
    rollout: { label: "Rollout", state: rolloutState(agent.rollout), view: <RolloutStep {...progress} /> },
  };
  const names = Object.keys(steps) as StepName[];
  const current = names.find((name) => name === step);
  return (
    <Page title={agent.name} subtitle={`@${agent.handle}`} back="/agents">
      <AgentTabs id={id} />
      <nav className="path" aria-label="Steps">
        {names.map((name, index) => (
          <Link key={name} href={stepHref(id, name)} aria-current={name === current && "step"}>
            <span className="path-number">{index + 1}</span>
            <strong>{steps[name].label}</strong>
            <span className="hint truncate">{steps[name].state}</span>
          </Link>
        ))}
      </nav>
      {Boolean(unsaved) && current !== "draft" && (
        <Notice tone="warning">
          Your last edits of the draft are not saved, so they are neither tried nor published.{" "}
          <Link href={stepHref(id, "draft")}>Go back to them</Link>.
        </Notice>
      )}
      {current ? steps[current].view : <NotFound noun="page" back={stepHref(id, "cases")} />}
    </Page>
  );
}
