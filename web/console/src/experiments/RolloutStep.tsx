import { useApolloClient, useMutation } from "@apollo/client/react";
import { Rocket } from "lucide-react";
import { Link, useLocation } from "wouter";

import { Changes } from "@/agents/Changes";
import { toDraft, toInput } from "@/agents/draft";
import { AgentVersionDocument, RollBackAgentDocument, SaveAgentDraftDocument } from "@/api/generated";
import { readFresh } from "@/api/live";
import { VersionsCompared } from "@/reports/VersionsCompared";
import { Button } from "@/ui/Button";
import { ConfirmButton } from "@/ui/ConfirmButton";
import { openDialog } from "@/ui/Dialogs";
import { Facts } from "@/ui/Facts";
import { Notice } from "@/ui/Notice";
import { Time } from "@/ui/Time";

import { Outcome, tally } from "./Outcome";
import { PublishDialog, WidenDialog } from "./PublishDialog";
import { NoDraft, Step } from "./Step";
import { type Progress, stepHref } from "./steps";

type Rollout = NonNullable<Progress["agent"]["rollout"]>;

export function rolloutState(rollout: Rollout | null) {
  if (!rollout) return "None";
  return { RUNNING: `At ${rollout.percent}%`, COMPLETED: "Completed", ROLLED_BACK: "Rolled back" }[rollout.status];
}

export function RolloutStep({ agent, tested }: Progress) {
  const { draft, rollout } = agent;
  const report = (
    <Link href={`/agents/${agent.id}/report`} className="button">
      Open the report
    </Link>
  );
  const publish = draft && (
    <Button
      variant="primary"
      icon={Rocket}
      onClick={() => openDialog((close) => <PublishDialog {...{ agent, draft }} onClose={close} />)}
    >
      Publish the draft
    </Button>
  );
  const hint = `Version ${agent.version} is live. A new version that a share of customers gets is rolled back if it does harm.`;
  return (
    <Step title="Rollout" hint={hint} actions={publish ?? report}>
      {!draft && !rollout && <NoDraft agentId={agent.id} />}
      {draft && (
        <section className="chart">
          <h3>What the draft changes in version {agent.version}</h3>
          <Changes from={agent} to={draft} />
          {tested ? (
            <p className="buttons">
              <Outcome experiment={tested} />
              <Link href={stepHref(agent.id, "experiments", tested.id)}>{tally(tested)}</Link>
            </p>
          ) : (
            <Notice tone="neutral">
              None of the latest experiments tried the draft as it stands.{" "}
              <Link href={stepHref(agent.id, "experiments")}>Run one</Link> first.
            </Notice>
          )}
        </section>
      )}
      {rollout && <Watch agent={agent} rollout={rollout} />}
    </Step>
  );
}

function Watch({ agent, rollout }: { agent: Progress["agent"]; rollout: Rollout }) {
  const client = useApolloClient();
  const [, navigate] = useLocation();
  const { id } = agent;
  const { version, baseVersion, status, percent } = rollout;
  const [rollBack] = useMutation(RollBackAgentDocument, { variables: { id } });

  async function draftAgain() {
    const [settings] = (await readFresh(AgentVersionDocument, { id, before: version + 1 })).agent?.versions ?? [];
    const input = { id, ...toInput(toDraft({ ...agent, ...settings }, "")) };
    await client.mutate({ mutation: SaveAgentDraftDocument, variables: { input } });
    navigate(stepHref(id, "draft"));
  }

  return (
    <>
      <div className="step-head">
        <h2>Version {version}</h2>
        {status === "RUNNING" && (
          <div className="buttons">
            <ConfirmButton
              label="Roll back"
              question={`Roll version ${version} back?`}
              consequence={`Every customer gets version ${baseVersion} from their next message on.`}
              onConfirm={rollBack}
            />
            <Button
              onClick={() => openDialog((close) => <WidenDialog {...{ id, version, percent }} onClose={close} />)}
            >
              Widen
            </Button>
          </div>
        )}
      </div>
      {status === "ROLLED_BACK" && (
        <Notice
          tone="warning"
          title={`Version ${version} was rolled back`}
          actions={!agent.draft && <Button onClick={draftAgain}>Make it the draft again</Button>}
        >
          {rollout.reason}
        </Notice>
      )}
      <Facts
        facts={{
          Status: status === "RUNNING" ? "Running" : rolloutState(rollout),
          "Share of customers": `${percent}%`,
          Started: <Time value={rollout.startedAt} exact />,
          Ended: rollout.endedAt && <Time value={rollout.endedAt} exact />,
        }}
      />
      <VersionsCompared agentId={id} versions={[baseVersion, version]} from={rollout.startedAt} to={rollout.endedAt} />
    </>
  );
}
