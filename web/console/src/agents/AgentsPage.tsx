import { Bot } from "lucide-react";

import { NoModelNotice } from "@/server/NoModelNotice";
import { Avatar } from "@/ui/Avatar";
import { Card } from "@/ui/Card";
import { NewLink, Page } from "@/ui/Page";
import { EmptyState, Pending } from "@/ui/states";

import { useAgents } from "./useAgents";

export function AgentsPage() {
  const { agents, error } = useAgents();
  const create = <NewLink href="/agents/new">New agent</NewLink>;
  return (
    <Page title="Agents" subtitle="A model, its instructions, and what it may use." actions={create}>
      {agents && agents.length > 0 && <NoModelNotice agents={agents} />}
      {!agents && <Pending error={error} />}
      {agents?.length === 0 && (
        <EmptyState icon={Bot} title="No agents yet">
          Choose New agent, pick a model, and say what it is for.
        </EmptyState>
      )}
      <ul className="cards">
        {agents?.map((agent) => (
          <Card
            key={agent.id}
            href={`/agents/${agent.id}`}
            picture={<Avatar name={agent.name} avatar={agent.avatar} />}
            title={agent.name}
            subtitle={`@${agent.handle}${agent.visibility === "PRIVATE" ? " · Private" : ""}`}
            description={agent.description}
            tags={[agent.model, ...agent.tools]}
          />
        ))}
      </ul>
    </Page>
  );
}
