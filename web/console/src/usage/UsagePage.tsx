import { type SubmitEvent, useState } from "react";
import { useLocation } from "wouter";

import { Page } from "@/ui/Page";

import { Budgets } from "./Budgets";
import { ownerHref } from "./ownerHref";
import { Ratings } from "./Ratings";
import { UsageCharts } from "./UsageCharts";

export function UsagePage() {
  const [, navigate] = useLocation();
  const [owner, setOwner] = useState("");
  function open(event: SubmitEvent) {
    event.preventDefault();
    if (owner.trim()) navigate(ownerHref(owner.trim()));
  }
  const finder = (
    <form className="owner-finder" onSubmit={open}>
      <input
        type="search"
        aria-label="Open an owner"
        placeholder="Open an owner"
        value={owner}
        onChange={(event) => setOwner(event.target.value)}
      />
    </form>
  );
  return (
    <Page title="Usage" subtitle="Costs, budgets and ratings." actions={finder}>
      <UsageCharts />
      <Budgets />
      <Ratings />
    </Page>
  );
}
