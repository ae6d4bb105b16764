import "./reports.css";

import { Tags } from "lucide-react";
import { useState } from "react";
import { useLocation } from "wouter";

import { AgentTabs } from "@/agents/AgentTabs";
import { ReportDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { Button } from "@/ui/Button";
import { openDialog } from "@/ui/Dialogs";
import { Select } from "@/ui/fields";
import { Page } from "@/ui/Page";
import { NotFound, Pending } from "@/ui/states";
import { Bars } from "@/usage/charts";
import { PERIODS, startOfPeriod } from "@/usage/periods";

import { LabellingDialog } from "./LabellingDialog";
import { asPercent, figure, MEASURE_NAMES, type MeasureName, REPORT_MEASURES } from "./measures";
import { reportHref, type Selection, selectionFrom, sessionsHref } from "./selection";

export function ReportPage(parts: { id: string; days?: string; version?: string }) {
  const [, navigate] = useLocation();
  const selection = selectionFrom(parts);
  const { id, days, version } = selection;
  const [shown, setShown] = useState<MeasureName>("Sessions");
  const { data, error } = useLive(ReportDocument, { id, version, from: new Date(startOfPeriod(days)).toISOString() });
  if (!data) return <Pending error={error} />;
  const { agent, chosen, all } = data;
  if (!agent || agent.deleted) return <NotFound noun="agent" back="/agents" />;

  const select = (change: Partial<Selection>) => navigate(reportHref({ ...selection, ...change }), { replace: true });
  const rollout = agent.rollout?.status === "RUNNING" ? agent.rollout : undefined;
  function nameOf(number: number | null) {
    const role = number === agent?.version ? " (live)" : number === rollout?.version ? ` (at ${rollout.percent}%)` : "";
    return `Version ${number}${role}`;
  }
  const numbers = new Set([...all.byVersion.map((counts) => counts.version), ...(version ? [version] : [])]);
  const versions = [...numbers].map((number) => ({ value: String(number), label: nameOf(number) }));
  const questions = [...new Set(chosen.labels.map(({ name }) => name))];
  return (
    <Page title={agent.name} subtitle={`@${agent.handle}`} back="/agents">
      <AgentTabs id={id} />
      <div className="filters">
        <Select label="Period" options={PERIODS} value={String(days)} onChange={(to) => select({ days: Number(to) })} />
        <Select
          label="Version"
          options={[{ value: "", label: "All versions" }, ...versions]}
          value={String(version ?? "")}
          onChange={(to) => select({ version: Number(to) || undefined })}
        />
      </div>
      <div className="stats report-measures" role="group" aria-label="What the chart by version shows">
        {MEASURE_NAMES.map((name) => (
          <button
            key={name}
            type="button"
            className="stat"
            aria-pressed={name === shown}
            onClick={() => setShown(name)}
          >
            <span className="hint">{name}</span>
            <strong>{figure(name, chosen)}</strong>
            <span className="hint">{REPORT_MEASURES[name].basis(chosen)}</span>
          </button>
        ))}
      </div>
      <Bars
        title={`${shown}, by version`}
        bars={all.byVersion.map((counts) => ({
          label: nameOf(counts.version),
          href: sessionsHref({ id, days, version: counts.version ?? undefined }),
          amount: REPORT_MEASURES[shown].of(counts) ?? 0,
          text: `${figure(shown, counts)} · ${REPORT_MEASURES[shown].basis(counts)}`,
        }))}
        note={all.byVersion.length === 0 && "It answered no customer in this period."}
      />
      <div className="section-head">
        <h2>Labels</h2>
        <Button icon={Tags} onClick={() => openDialog((close) => <LabellingDialog id={id} onClose={close} />)}>
          {agent.labelling ? "Edit the questions" : "Set up labels"}
        </Button>
      </div>
      <p className="hint">
        {agent.labelling
          ? `A model labels ${agent.labelling.percent}% of new sessions, once they have fallen silent.`
          : "A model can answer your questions about a sample of sessions, such as what the customer wanted."}
        {questions.length > 0 &&
          " No person has checked these labels, so read some sessions before you act on a count."}
      </p>
      <div className="cards">
        {questions.map((name) => {
          const labels = chosen.labels.filter((label) => label.name === name);
          const total = labels.reduce((sum, { count }) => sum + count, 0);
          const bars = labels.map(({ value, count }) => ({
            label: value,
            href: sessionsHref({ ...selection, label: { name, value } }),
            amount: count,
            text: `${count.toLocaleString()} · ${asPercent(count / total)}`,
          }));
          const asked = agent.labelling?.questions.find((question) => question.name === name)?.question;
          return <Bars key={name} title={name} bars={bars} note={asked} />;
        })}
      </div>
    </Page>
  );
}
