import { useApolloClient } from "@apollo/client/react";
import { Bot, FolderOpen } from "lucide-react";
import { useState } from "react";
import { v5 as uuidFromName } from "uuid";
import { useLocation } from "wouter";

import { useAgents } from "@/agents/useAgents";
import { CreateSessionDocument, SendMessageDocument } from "@/api/generated";
import { Composer } from "@/chat/Composer";
import { useIsAdmin } from "@/shell/viewer";
import { useTeams } from "@/teams/useTeams";
import { Avatar } from "@/ui/Avatar";
import { IconButton } from "@/ui/Button";
import { nonBlankLines } from "@/ui/format";
import { NewLink, PageHeader } from "@/ui/Page";
import { EmptyState, Pending } from "@/ui/states";

import { PathsField } from "./PathsField";

export function NewSession() {
  const client = useApolloClient();
  const [, navigate] = useLocation();
  const isAdmin = useIsAdmin();
  const { agents, error } = useAgents();
  const { teams = [] } = useTeams();
  const [chosenId, setChosenId] = useState<string>();
  const [paths, setPaths] = useState<string>();
  if (!agents) return <Pending error={error} />;

  const chosen = [...agents, ...teams].find(({ id }) => id === chosenId) ?? agents[0];
  if (!chosen) {
    return (
      <EmptyState icon={Bot} title="No agents yet" action={isAdmin && <NewLink href="/agents/new">New agent</NewLink>}>
        A session needs an agent to answer in it.
      </EmptyState>
    );
  }

  const start = async (id: string, text: string) => {
    const isTeam = chosen.__typename === "Team";
    const session = { agentIds: [isTeam ? chosen.leader.id : chosen.id], accessiblePaths: nonBlankLines(paths ?? "") };
    // Derived from the message's id, so that sending it again finds the same session.
    const sessionId = uuidFromName(JSON.stringify(session), id);
    const content = isTeam && !text.startsWith("@") ? `@${chosen.handle} ${text}` : text;
    await client.mutate({ mutation: CreateSessionDocument, variables: { input: { id: sessionId, ...session } } });
    await client.mutate({ mutation: SendMessageDocument, variables: { input: { id, sessionId, content } } });
    navigate(`/sessions/${sessionId}`);
  };

  return (
    <>
      <PageHeader title="New session" back="/" />
      <div className="new-session">
        <Avatar name={chosen.name} avatar={chosen.__typename === "Agent" ? chosen.avatar : null} />
        <h2>Talk to {chosen.name}</h2>
        <p className="muted">{chosen.description ?? "Pick an agent or a team, and write your first message."}</p>
        <Composer draftKey="new" placeholder={`Message ${chosen.name}…`} onSend={start}>
          <select aria-label="Talk to" value={chosen.id} onChange={(event) => setChosenId(event.target.value)}>
            <Options label="Agents" nodes={agents} />
            {teams.length > 0 && <Options label="Teams" nodes={teams} />}
          </select>
          {isAdmin && (
            <IconButton
              icon={FolderOpen}
              label="Give access to directories"
              aria-expanded={paths !== undefined}
              onClick={() => setPaths(paths === undefined ? "" : undefined)}
            />
          )}
        </Composer>
        {paths !== undefined && <PathsField value={paths} onChange={setPaths} />}
      </div>
    </>
  );
}

function Options({ label, nodes }: { label: string; nodes: { id: string; name: string }[] }) {
  return (
    <optgroup label={label}>
      {nodes.map(({ id, name }) => (
        <option key={id} value={id}>
          {name}
        </option>
      ))}
    </optgroup>
  );
}
