import { Route, Switch } from "wouter";

import { NotFound } from "@/ui/states";

import { lazyAdminPage, lazyPage } from "./lazyPage";

const SessionsPage = lazyPage(async () => (await import("@/sessions/SessionsPage")).SessionsPage);
const InboxPage = lazyAdminPage(async () => (await import("@/inbox/InboxPage")).InboxPage);
const AgentsPage = lazyAdminPage(async () => (await import("@/agents/AgentsPage")).AgentsPage);
const AgentPage = lazyAdminPage(async () => (await import("@/agents/AgentPage")).AgentPage);
const TeamsPage = lazyAdminPage(async () => (await import("@/teams/TeamsPage")).TeamsPage);
const TeamPage = lazyAdminPage(async () => (await import("@/teams/TeamPage")).TeamPage);
const KnowledgePage = lazyAdminPage(async () => (await import("@/knowledge/KnowledgePage")).KnowledgePage);
const KnowledgeBasePage = lazyAdminPage(async () => (await import("@/knowledge/KnowledgeBasePage")).KnowledgeBasePage);
const RunsPage = lazyPage(async () => (await import("@/runs/RunsPage")).RunsPage);
const RunPage = lazyPage(async () => (await import("@/runs/RunPage")).RunPage);

export function Pages() {
  return (
    <Switch>
      <Route path="/inbox/:id?">{({ id }) => <InboxPage id={id} />}</Route>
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
