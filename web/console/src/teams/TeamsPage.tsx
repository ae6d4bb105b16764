import { Users } from "lucide-react";

import { Avatar } from "@/ui/Avatar";
import { Card } from "@/ui/Card";
import { NewLink, Page } from "@/ui/Page";
import { EmptyState, Pending } from "@/ui/states";

import { useTeams } from "./useTeams";

export function TeamsPage() {
  const { teams, error } = useTeams();
  const create = <NewLink href="/teams/new">New team</NewLink>;
  return (
    <Page title="Teams" subtitle="Agents that hand work to each other." actions={create}>
      {!teams && <Pending error={error} />}
      {teams?.length === 0 && (
        <EmptyState icon={Users} title="No teams yet">
          Choose New team, and pick a leader and its teammates. A message to the team goes to the leader, who hands work
          on.
        </EmptyState>
      )}
      <ul className="cards">
        {teams?.map((team) => (
          <Card
            key={team.id}
            href={`/teams/${team.id}`}
            picture={<Avatar name={team.name} />}
            title={team.name}
            subtitle={`@${team.handle}`}
            description={team.description}
            tags={team.members.map(({ id, name }) => (id === team.leader.id ? `${name} (leader)` : name))}
          />
        ))}
      </ul>
    </Page>
  );
}
