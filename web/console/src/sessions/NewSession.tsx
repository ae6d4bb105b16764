import { useSession } from "gql-server-client/react";
import { Bot, FolderOpen } from "lucide-react";
import { useEffect, useState } from "react";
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
import { keep } from "@/ui/kept";
import { nodesAsOptions } from "@/ui/options";
import { NewLink, PageHeader } from "@/ui/Page";
import { EmptyState, Pending } from "@/ui/states";

import { PathsField } from "./PathsField";

export function NewSession() {
  const chat = useSession(chatClient);
  const isAdmin = useIsAdmin();
  const { agents, error } = useAgents();
  const { teams = [] } = useTeams();
  const [chosenId, setChosenId] = useState<string>();
  const [paths, setPaths] = useState<string>();
  // What was typed while the first message was on its way has moved to the session.
  useEffect(() => {
    if (chat.id) keep("composer:new", undefined);
  }, [chat.id]);
  if (chat.id) return <Redirect to={`/sessions/${chat.id}`} />;
  if (!agents) return <Pending error={error} />;

  const chosen = [...agents, ...teams].find(({ id }) => id === chosenId) ?? agents[0];
  if (!chosen) {
    return (
      <EmptyState icon={Bot} title="No agents yet" action={isAdmin && <NewLink href="/agents/new">New agent</NewLink>}>
        A session needs an agent to answer in it.
      </EmptyState>
    );
  }

  const start = () => {
    const isTeam = chosen.__typename === "Team";
    const agentId = isTeam ? chosen.leader.id : chosen.id;
    const isAddressed = chat.draft.startsWith("@");
    const accessiblePaths = nonBlankLines(paths ?? "");
    if (isTeam && !isAddressed) chat.setDraft(`@${chosen.handle} ${chat.draft}`);
    // Left to itself, the server gives the session to whoever its first message is for.
    const needsSettings = isAddressed || accessiblePaths.length > 0;
    return chat.sendDraft({
      agentId: isTeam || isAddressed ? undefined : agentId,
      newSession: needsSettings ? { agentIds: [agentId], accessiblePaths } : undefined,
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
