import type { ReactNode } from "react";
import { Link, useLocation } from "wouter";

import { Page } from "@/ui/Page";

const TABS = { "/setup": "Get started", "/setup/keys": "API keys", "/setup/webhooks": "Webhooks" };

/** The frame of the pages that connect a product to the server. */
export function SetupPage({ actions, children }: { actions?: ReactNode; children: ReactNode }) {
  const [path] = useLocation();
  return (
    <Page title="Setup" subtitle="Connect models and your product." actions={actions}>
      <nav className="tabs" aria-label="Setup">
        {Object.entries(TABS).map(([href, label]) => (
          <Link key={href} href={href} aria-current={href === path && "page"}>
            {label}
          </Link>
        ))}
      </nav>
      {children}
    </Page>
  );
}
