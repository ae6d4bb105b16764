import { useState } from "react";

import { UsageSumsDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { count } from "@/ui/format";
import { Notice } from "@/ui/Notice";
import { nodesAsOptions } from "@/ui/options";
import { Pending } from "@/ui/states";

import { DayChart, Ranking } from "./charts";
import { MEASURES } from "./measures";
import { ownerHref } from "./ownerHref";
import { PERIODS, startOfPeriod } from "./periods";

const NAMES = Object.keys(MEASURES) as (keyof typeof MEASURES)[];

/** One owner's usage, or the whole tenant's. */
export function UsageCharts({ owner }: { owner?: string }) {
  const [days, setDays] = useState(30);
  const [shown, setShown] = useState<keyof typeof MEASURES>("Tokens");
  const from = startOfPeriod(days);
  const variables = { from: new Date(from).toISOString(), owner, byOwner: owner === undefined };
  const { data: read, error, loading } = useLive(UsageSumsDocument, variables);
  const data = loading ? undefined : read;
  const total = data?.total[0];
  const agents = nodesAsOptions(data?.agents.flatMap(({ agent }) => agent ?? []) ?? []);
  const measure = MEASURES[shown];
  return (
    <>
      <div className="section-head">
        <h2>Model calls</h2>
        <select aria-label="Period" value={days} onChange={(event) => setDays(Number(event.target.value))}>
          {PERIODS.map(({ value, label }) => (
            <option key={value} value={value}>
              {label}
            </option>
          ))}
        </select>
      </div>
      {!total && <Pending error={error} />}
      {total && (
        <>
          <div className="stats measures" role="group" aria-label="What the charts show">
            {NAMES.map((name) => (
              <button
                key={name}
                type="button"
                className="stat"
                aria-pressed={name === shown}
                onClick={() => setShown(name)}
              >
                <span className="hint">{name}</span>
                <strong>{MEASURES[name].format(MEASURES[name].of(total))}</strong>
              </button>
            ))}
          </div>
          {total.unpricedCalls > 0 && (
            <Notice tone="neutral">
              The cost leaves out {count(total.unpricedCalls, "call")} without a known price. Add the model under
              [prices] in gql-server.toml.
            </Notice>
          )}
          <DayChart rows={data.days} {...{ from, days, measure }} />
          {total.calls > 0 && (
            <div className="cards">
              <Ranking
                title="By agent"
                measure={measure}
                rows={data.agents.map((row) => ({
                  ...row,
                  label: agents.find(({ value }) => value === row.agent?.id)?.label ?? "No agent",
                }))}
              />
              <Ranking
                title="By model"
                measure={measure}
                rows={data.models.map((row) => ({ ...row, label: row.model ?? "" }))}
              />
              {data.owners && (
                <Ranking
                  title="By owner"
                  measure={measure}
                  rows={data.owners.map((row) =>
                    row.owner
                      ? { ...row, label: row.owner, href: ownerHref(row.owner) }
                      : { ...row, label: "No owner" },
                  )}
                />
              )}
            </div>
          )}
        </>
      )}
    </>
  );
}
