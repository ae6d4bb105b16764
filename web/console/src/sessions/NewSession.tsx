import { useSession } from "gql-server-client/react";
import { Bot, FolderOpen } from "lucide-react";
import { useEffect } from "react";
import { Redirect } from "wouter";

import { useAgents } from "@/agents/useAgents";
import { chatClient } from "@/api/chatClient";
import { Composer } from "@/chat/Composer";
import { SendingMessage } from "@/chat/SendingMessage";
import { NoModelNotice } from "@/server/NoModelNotice";
import { useIsAdmin } from "@/shell/viewer";
import { useTeams } from "@/teams/useTeams";
import { Avatar } from "@/ui/Avatar";
import { IconButton } from "@/ui/Button";
import { nonBlankLines } from "@/ui/format";
import { keep, useKept } from "@/ui/kept";
import { nodesAsOptions } from "@/ui/options";
import { NewLink, PageHeader } from "@/ui/Page";
import { EmptyState, Pending } from "@/ui/states";

import { PathsField } from "./PathsField";

export function NewSession() {
  const chat = useSession(chatClient);
  const isAdmin = useIsAdmin();
  const { agents, error } = useAgents();
  const { teams, error: teamsError } = useTeams();
  const [chosenId, setChosenId] = useKept<string>("new session with");
  const [paths, setPaths] = useKept<string>("new session paths");
  // What was typed while the first message was on its way has moved to the session.
  useEffect(() => {
    if (!chat.id) return;
    keep("composer:new", undefined);
    keep("new session paths", undefined);
  }, [chat.id]);
  if (chat.id) return <Redirect to={`/sessions/${chat.id}`} />;
  if (!agents || !teams) return <Pending error={error ?? teamsError} />;

  const chosen = [...agents, ...teams].find(({ id }) => id === chosenId) ?? agents[0];
  if (!chosen) {
    return (
      <EmptyState icon={Bot} title="No agents yet" action={isAdmin && <NewLink href="/agents/new">New agent</NewLink>}>
        A session needs an agent to answer in it.
      </EmptyState>
    );
  }

  const start = () => {
    const handle = /^@([\w-]+)/.exec(chat.draft)?.[1]?.toLowerCase();
    // A team that the message addresses takes the session, as one that was picked does.
    const holder = teams.find((team) => team.handle.toLowerCase() === handle) ?? chosen;
    const isTeam = holder.__typename === "Team";
    const accessiblePaths = nonBlankLines(paths ?? "");
    if (isTeam && !handle) chat.setDraft(`@${holder.handle} ${chat.draft}`);
    // Left to itself, the server gives the session to whoever its first message is for.
    const needsSettings = handle !== undefined || accessiblePaths.length > 0;
    const members = isTeam ? { teamId: holder.id } : { agentIds: [holder.id] };
    return chat.sendDraft({
      agentId: isTeam || handle ? undefined : holder.id,
      newSession: needsSettings ? { ...members, accessiblePaths } : undefined,
    });
  };

  return (
    <>
      <PageHeader title="New session" back="/" />
      <div className="new-session">
        <Avatar name={chosen.name} avatar={chosen.__typename === "Agent" ? chosen.avatar : null} />
        <h2>Talk to {chosen.name}</h2>
        <p className="muted">{chosen.description ?? "Pick an agent or a team, and write your first message."}</p>
        {chat.messages.map((message) => (
          <SendingMessage key={message.id} message={message} />
        ))}
        <Composer chat={chat} placeholder={`Message ${chosen.name}…`} onSend={start}>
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
        <NoModelNotice agents={agents} />
      </div>
    </>
  );
}

function Options({ label, nodes }: { label: string; nodes: { id: string; name: string; handle: string }[] }) {
  return (
    <optgroup label={label}>
      {nodesAsOptions(nodes).map(({ value, label }) => (
        <option key={value} value={value}>
          {label}
        </option>
      ))}
    </optgroup>
  );
}
