import { Route, Switch } from "wouter";

import { fromSegment } from "@/ui/segment";
import { NotFound } from "@/ui/states";

import { lazyAdminPage, lazyPage } from "./lazyPage";

const SessionsPage = lazyPage(async () => (await import("@/sessions/SessionsPage")).SessionsPage);
const InboxPage = lazyAdminPage(async () => (await import("@/inbox/InboxPage")).InboxPage, { forStaff: true });
const AgentsPage = lazyAdminPage(async () => (await import("@/agents/AgentsPage")).AgentsPage);
const AgentPage = lazyAdminPage(async () => (await import("@/agents/AgentPage")).AgentPage);
const ImprovePage = lazyAdminPage(async () => (await import("@/experiments/ImprovePage")).ImprovePage);
const ReportPage = lazyAdminPage(async () => (await import("@/reports/ReportPage")).ReportPage);
const ReportSessionsPage = lazyAdminPage(async () => (await import("@/reports/ReportSessionsPage")).ReportSessionsPage);
const TeamsPage = lazyAdminPage(async () => (await import("@/teams/TeamsPage")).TeamsPage);
const TeamPage = lazyAdminPage(async () => (await import("@/teams/TeamPage")).TeamPage);
const KnowledgePage = lazyAdminPage(async () => (await import("@/knowledge/KnowledgePage")).KnowledgePage);
const KnowledgeBasePage = lazyAdminPage(async () => (await import("@/knowledge/KnowledgeBasePage")).KnowledgeBasePage);
const RunsPage = lazyPage(async () => (await import("@/runs/RunsPage")).RunsPage);
const RunPage = lazyPage(async () => (await import("@/runs/RunPage")).RunPage);
const UsagePage = lazyAdminPage(async () => (await import("@/usage/UsagePage")).UsagePage);
const OwnerPage = lazyAdminPage(async () => (await import("@/usage/OwnerPage")).OwnerPage);
const SchedulesPage = lazyAdminPage(async () => (await import("@/schedules/SchedulesPage")).SchedulesPage);
const StartPage = lazyAdminPage(async () => (await import("@/server/StartPage")).StartPage);
const KeysPage = lazyAdminPage(async () => (await import("@/server/KeysPage")).KeysPage);
const CredentialsPage = lazyAdminPage(async () => (await import("@/server/CredentialsPage")).CredentialsPage);
const AuditPage = lazyAdminPage(async () => (await import("@/server/AuditPage")).AuditPage);
const WebhooksPage = lazyAdminPage(async () => (await import("@/server/WebhooksPage")).WebhooksPage);

export function Pages() {
  return (
    <Switch>
      <Route path="/inbox/:id?">{({ id }) => <InboxPage id={id} />}</Route>
      <Route path="/agents" component={AgentsPage} />
      <Route path="/agents/:id">{({ id }) => <AgentPage key={id} id={id} />}</Route>
      <Route<{ id: string }> path="/agents/:id/improve/:step?/:item?">
        {(parts) => <ImprovePage key={parts.id} {...parts} />}
      </Route>
      <Route path="/agents/:id/report/:days/:version/sessions/:label?">
        {(parts) => <ReportSessionsPage key={JSON.stringify(parts)} {...parts} />}
      </Route>
      <Route<{ id: string }> path="/agents/:id/report/:days?/:version?">
        {(parts) => <ReportPage key={parts.id} {...parts} />}
      </Route>
      <Route path="/teams" component={TeamsPage} />
      <Route path="/teams/:id">{({ id }) => <TeamPage key={id} id={id} />}</Route>
      <Route path="/knowledge" component={KnowledgePage} />
      <Route path="/knowledge/:id">{({ id }) => <KnowledgeBasePage key={id} id={id} />}</Route>
      <Route path="/runs" component={RunsPage} />
      <Route path="/runs/:id">{({ id }) => <RunPage key={id} id={id} />}</Route>
      <Route path="/usage" component={UsagePage} />
      <Route path="/usage/owners/:owner">{({ owner }) => <OwnerPage key={owner} owner={fromSegment(owner)} />}</Route>
      <Route path="/schedules" component={SchedulesPage} />
      <Route path="/setup" component={StartPage} />
      <Route path="/setup/keys" component={KeysPage} />
      <Route path="/setup/credentials" component={CredentialsPage} />
      <Route path="/setup/audit" component={AuditPage} />
      <Route path="/setup/webhooks" component={WebhooksPage} />
      <Route path={/^\/(?:sessions\/(?<id>[^/]+)(?:\/messages\/(?<messageId>[^/]+))?)?$/}>
        {({ id, messageId }) => <SessionsPage {...{ id, messageId }} />}
      </Route>
      <Route>
        <NotFound noun="page" back="/" />
      </Route>
    </Switch>
  );
}
