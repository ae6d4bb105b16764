import { useQuery } from "@apollo/client/react";
import { useConnection } from "gql-server-client/react";
import { LoaderCircle } from "lucide-react";
import { Route, Switch } from "wouter";

import { AgentPage } from "@/agents/AgentPage";
import { AgentsPage } from "@/agents/AgentsPage";
import { chatClient } from "@/api/chatClient";
import { ViewerDocument } from "@/api/generated";
import { KnowledgeBasePage } from "@/knowledge/KnowledgeBasePage";
import { KnowledgePage } from "@/knowledge/KnowledgePage";
import { RunPage } from "@/runs/RunPage";
import { RunsPage } from "@/runs/RunsPage";
import { SessionsPage } from "@/sessions/SessionsPage";
import { TeamPage } from "@/teams/TeamPage";
import { TeamsPage } from "@/teams/TeamsPage";
import { NotFound, Pending } from "@/ui/states";
import { Toaster } from "@/ui/Toaster";

import { KeyPrompt } from "./KeyPrompt";
import { Navigation } from "./Navigation";

export function App() {
  const state = useConnection(chatClient);
  const { data, error } = useQuery(ViewerDocument);
  if (state === "refused") return <KeyPrompt />;
  return (
    <div className="app">
      <div role="status">
        {state === "reconnecting" && (
          <p className="reconnecting" data-tone="warning">
            <LoaderCircle className="spin" /> Reconnecting to the server…
          </p>
        )}
      </div>
      {data && <Navigation viewer={data.viewer} />}
      <main>{data ? <Pages /> : <Pending error={error} />}</main>
      <Toaster />
    </div>
  );
}

function Pages() {
  return (
    <Switch>
      <Route path="/agents" component={AgentsPage} />
      <Route path="/agents/:id">{({ id }) => <AgentPage key={id} id={id} />}</Route>
      <Route path="/teams" component={TeamsPage} />
      <Route path="/teams/:id">{({ id }) => <TeamPage key={id} id={id} />}</Route>
      <Route path="/knowledge" component={KnowledgePage} />
      <Route path="/knowledge/:id">{({ id }) => <KnowledgeBasePage key={id} id={id} />}</Route>
      <Route path="/runs" component={RunsPage} />
      <Route path="/runs/:id">{({ id }) => <RunPage key={id} id={id} />}</Route>
      <Route path={/^\/(?:sessions\/(?<id>[^/]+))?$/}>{({ id }) => <SessionsPage id={id} />}</Route>
      <Route>
        <NotFound noun="page" back="/" />
      </Route>
    </Switch>
  );
}
