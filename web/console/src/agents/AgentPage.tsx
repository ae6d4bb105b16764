import { skipToken, useApolloClient, useQuery } from "@apollo/client/react";
import { History } from "lucide-react";
import { useState } from "react";
import { useLocation } from "wouter";

import { AgentDocument, DeleteAgentDocument } from "@/api/generated";
import { Button } from "@/ui/Button";
import { DeleteButton } from "@/ui/DeleteButton";
import { Page } from "@/ui/Page";
import { NotFound, Pending } from "@/ui/states";

import { AgentForm } from "./AgentForm";
import { useCapabilities } from "./useCapabilities";
import { VersionsDialog } from "./VersionsDialog";

export function AgentPage({ id }: { id: string }) {
  const client = useApolloClient();
  const [, navigate] = useLocation();
  const isNew = id === "new";
  const offered = useCapabilities();
  const [showsVersions, setShowsVersions] = useState(false);
  const { data, error, refetch } = useQuery(
    AgentDocument,
    isNew ? skipToken : { variables: { id }, fetchPolicy: "no-cache" },
  );
  if (!offered.capabilities || !(isNew || data)) return <Pending error={error ?? offered.error} />;
  const agent = data?.agent ?? undefined;
  if (!isNew && (!agent || agent.deleted)) return <NotFound noun="agent" back="/agents" />;

  const actions = agent && (
    <>
      <Button icon={History} onClick={() => setShowsVersions(true)}>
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
      {showsVersions && <VersionsDialog id={id} onRestored={refetch} onClose={() => setShowsVersions(false)} />}
      <AgentForm key={agent?.version} reload={refetch} agent={agent} capabilities={offered.capabilities} />
    </Page>
  );
}
