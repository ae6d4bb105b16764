import { skipToken, useApolloClient, useQuery } from "@apollo/client/react";
import { useLocation } from "wouter";

import { AgentDocument, DeleteAgentDocument } from "@/api/generated";
import { DeleteButton } from "@/ui/DeleteButton";
import { Page } from "@/ui/Page";
import { NotFound, Pending } from "@/ui/states";

import { AgentForm } from "./AgentForm";
import { useCapabilities } from "./useCapabilities";

export function AgentPage({ id }: { id: string }) {
  const client = useApolloClient();
  const [, navigate] = useLocation();
  const isNew = id === "new";
  const offered = useCapabilities();
  const { data, error } = useQuery(AgentDocument, isNew ? skipToken : { variables: { id }, fetchPolicy: "no-cache" });
  if (!offered.capabilities || !(isNew || data)) return <Pending error={error ?? offered.error} />;
  const agent = data?.agent ?? undefined;
  if (!isNew && (!agent || agent.deleted)) return <NotFound noun="agent" back="/agents" />;

  const remove = agent && (
    <DeleteButton
      label="Delete agent"
      consequence="Its unfinished runs are stopped. The messages that it wrote stay."
      onDelete={() =>
        client.mutate({ mutation: DeleteAgentDocument, variables: { id } }).then(() => navigate("/agents"))
      }
    />
  );
  return (
    <Page title={agent?.name ?? "New agent"} subtitle={agent && `@${agent.handle}`} back="/agents" actions={remove}>
      <AgentForm agent={agent} capabilities={offered.capabilities} />
    </Page>
  );
}
