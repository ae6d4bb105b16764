import { useMutation } from "@apollo/client/react";
import { useLocation } from "wouter";

import { DeleteTeamDocument, TeamDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { DeleteButton } from "@/ui/DeleteButton";
import { Notice } from "@/ui/Notice";
import { Page } from "@/ui/Page";
import { NotFound, Pending } from "@/ui/states";
import { useLastSeen } from "@/ui/useLastSeen";

import { TeamForm } from "./TeamForm";

export function TeamPage({ id }: { id: string }) {
  const [, navigate] = useLocation();
  const isNew = id === "new";
  const [deleteTeam] = useMutation(DeleteTeamDocument, { variables: { id } });
  const { data, error } = useLive(TeamDocument, isNew ? undefined : { id });
  const team = useLastSeen(data?.team);
  if (!isNew && !data) return <Pending error={error} />;
  if (!isNew && !team) return <NotFound noun="team" back="/teams" />;

  const remove = data?.team && (
    <DeleteButton
      label="Delete team"
      consequence="Its agents and their sessions stay."
      onDelete={() => deleteTeam().then(() => navigate("/teams"))}
    />
  );
  return (
    <Page title={team?.name ?? "New team"} subtitle={team && `@${team.handle}`} back="/teams" actions={remove}>
      {data?.team === null && <Notice tone="warning">This team has been deleted.</Notice>}
      <TeamForm team={team} />
    </Page>
  );
}
