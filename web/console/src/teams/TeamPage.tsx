import { skipToken, useMutation, useQuery } from "@apollo/client/react";
import { useLocation } from "wouter";

import { DeleteTeamDocument, TeamDocument } from "@/api/generated";
import { DeleteButton } from "@/ui/DeleteButton";
import { Page } from "@/ui/Page";
import { NotFound, Pending } from "@/ui/states";

import { TeamForm } from "./TeamForm";

export function TeamPage({ id }: { id: string }) {
  const [, navigate] = useLocation();
  const isNew = id === "new";
  const [deleteTeam] = useMutation(DeleteTeamDocument, { variables: { id } });
  const { data, error } = useQuery(TeamDocument, isNew ? skipToken : { variables: { id }, fetchPolicy: "no-cache" });
  if (!isNew && !data) return <Pending error={error} />;
  if (data?.team === null) return <NotFound noun="team" back="/teams" />;

  const team = data?.team;
  const remove = team && (
    <DeleteButton
      label="Delete team"
      consequence="Its agents and their sessions stay."
      onDelete={() => deleteTeam().then(() => navigate("/teams"))}
    />
  );
  return (
    <Page title={team?.name ?? "New team"} subtitle={team && `@${team.handle}`} back="/teams" actions={remove}>
      <TeamForm team={team} />
    </Page>
  );
}
