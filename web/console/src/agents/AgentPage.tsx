import { useApolloClient } from "@apollo/client/react";
import { History } from "lucide-react";
import { Link, useLocation } from "wouter";

import { AgentDocument, DeleteAgentDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { stepHref } from "@/experiments/steps";
import { Button } from "@/ui/Button";
import { DeleteButton } from "@/ui/DeleteButton";
import { openDialog } from "@/ui/Dialogs";
import { Notice } from "@/ui/Notice";
import { Page } from "@/ui/Page";
import { NotFound, Pending } from "@/ui/states";
import { useLastSeen } from "@/ui/useLastSeen";

import { AgentForm } from "./AgentForm";
import { AgentTabs } from "./AgentTabs";
import { useCapabilities } from "./useCapabilities";
import { VersionsDialog } from "./VersionsDialog";

export function AgentPage({ id }: { id: string }) {
  const client = useApolloClient();
  const [, navigate] = useLocation();
  const isNew = id === "new";
  const offered = useCapabilities();
  const { data, error } = useLive(AgentDocument, isNew ? undefined : { id });
  const latest = data?.agent?.deleted ? null : data?.agent;
  const agent = useLastSeen(latest);
  if (!offered.capabilities || !(isNew || data)) return <Pending error={error ?? offered.error} />;
  if (!isNew && !agent) return <NotFound noun="agent" back="/agents" />;

  const actions = latest && (
    <>
      <Button icon={History} onClick={() => openDialog((close) => <VersionsDialog id={id} onClose={close} />)}>
        Versions
      </Button>
      <DeleteButton
        label="Delete agent"
        consequence="Its unfinished runs are stopped, and its schedules are deleted. It leaves its teams: another member leads those that it led, and a team with no other member is deleted. Another agent answers in its sessions. The messages that it wrote stay."
        onDelete={() =>
          client.mutate({ mutation: DeleteAgentDocument, variables: { id } }).then(() => navigate("/agents"))
        }
      />
    </>
  );
  return (
    <Page title={agent?.name ?? "New agent"} subtitle={agent && `@${agent.handle}`} back="/agents" actions={actions}>
      {agent && !latest && <Notice tone="warning">This agent has been deleted.</Notice>}
      {latest && <AgentTabs id={id} />}
      {latest?.rollout?.status === "RUNNING" ? (
        <Notice
          tone="warning"
          actions={
            <Link className="button" href={stepHref(id, "rollout")}>
              See the rollout
            </Link>
          }
        >
          Saving here reaches every customer at once, and ends the rollout of version {latest.rollout.version}.
        </Notice>
      ) : (
        latest?.draft && (
          <Notice
            tone="neutral"
            actions={
              <Link className="button" href={stepHref(id, "draft")}>
                Edit the draft
              </Link>
            }
          >
            Saving here reaches every customer at once, and the agent’s draft can then no longer be published.
          </Notice>
        )
      )}
      <AgentForm agent={agent} capabilities={offered.capabilities} />
    </Page>
  );
}
