import type { ReactNode } from "react";

import { Page } from "@/ui/Page";
import { Tabs } from "@/ui/Tabs";

const TABS = {
  "/setup": "Get started",
  "/setup/keys": "API keys",
  "/setup/credentials": "Credentials",
  "/setup/webhooks": "Webhooks",
  "/setup/audit": "Audit log",
};

/** The frame of the pages that connect a product to the server. */
export function SetupPage({ actions, children }: { actions?: ReactNode; children: ReactNode }) {
  return (
    <Page title="Setup" subtitle="Connect models and your product." actions={actions}>
      <Tabs label="Setup" tabs={TABS} />
      {children}
    </Page>
  );
}
