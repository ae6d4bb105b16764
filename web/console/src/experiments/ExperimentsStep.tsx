import { useMutation } from "@apollo/client/react";
import { useState } from "react";
import { Link, useLocation } from "wouter";

import { ExperimentsDocument, StartExperimentDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { Picker, Select, TextField } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { count } from "@/ui/format";
import { Pager } from "@/ui/Pager";
import { Pending } from "@/ui/states";
import { Time } from "@/ui/Time";
import { useEditor } from "@/ui/useEditor";

import { type Check, ChecksField, toCheckInputs } from "./checks";
import { Outcome, subjectOf, tally } from "./Outcome";
import { Step } from "./Step";
import { type Progress, stepHref } from "./steps";

const ALLOWANCES = [
  { value: "readOnlyTools", label: "Read-only tools" },
  { value: "outsideAgents", label: "Outside agents, whose own tools act" },
];

export function ExperimentsStep(progress: Progress) {
  const { agent } = progress;
  const [cursors, setCursors] = useState<string[]>([]);
  const { data, error } = useLive(ExperimentsDocument, { agentId: agent.id, after: cursors.at(-1) });
  const page = data?.experiments;
  return (
    <Step title="Experiment" hint="Past messages are answered again. No tool acts, and no customer notices.">
      <StartForm {...progress} />
      {!page && <Pending error={error} />}
      {Boolean(page?.nodes.length) && <h2>Earlier experiments</h2>}
      <ul className="rows" aria-label="Experiments">
        {page?.nodes.map((experiment) => (
          <li key={experiment.id} className="record">
            <div className="record-text">
              <Link href={stepHref(agent.id, "experiments", experiment.id)}>
                {subjectOf(experiment, agent.draft)}, {count(experiment.summary.trials, "trial")}
              </Link>
              <p className="hint">{tally(experiment)}</p>
            </div>
            <Outcome experiment={experiment} />
            <Time value={experiment.createdAt} />
          </li>
        ))}
      </ul>
      <Pager cursors={cursors} older={page?.pageInfo.hasNextPage && page.pageInfo.endCursor} onChange={setCursors} />
    </Step>
  );
}

function StartForm({ agent, caseCount }: Progress) {
  const [, navigate] = useLocation();
  const [start] = useMutation(StartExperimentDocument);
  const { draft, bind, form } = useEditor({
    noun: "experiment",
    place: agent.id,
    stored: undefined,
    toDraft: () => ({
      version: agent.draft ? "draft" : "live",
      on: caseCount > 0 ? "cases" : "turns",
      turns: "50",
      trials: "1",
      maxCost: "",
      allowed: [] as string[],
      checks: [] as Check[],
    }),
    async write({ version, on, turns, trials, maxCost, allowed, checks }, _, { newId: id }) {
      const input = {
        id,
        agentId: agent.id,
        usesLiveVersion: version === "live",
        recentTurns: on === "turns" ? Number(turns) : null,
        trials: Number(trials),
        maxCost: maxCost ? Number(maxCost) : null,
        allowsReadOnlyTools: allowed.includes("readOnlyTools"),
        allowsOutsideAgents: allowed.includes("outsideAgents"),
        checks: toCheckInputs(checks),
      };
      await start({ variables: { input } });
      return id;
    },
    onSaved: (id) => navigate(stepHref(agent.id, "experiments", id)),
  });
  const versions = [
    ...(agent.draft ? [{ value: "draft", label: "The draft" }] : []),
    { value: "live", label: "The live version, as a control" },
  ];
  const subjects = [
    { value: "cases", label: `Its ${count(caseCount, "case")}` },
    { value: "turns", label: "Its latest turns" },
  ];
  return (
    <div className="chart">
      <Form submitLabel="Start experiment" {...form} onCancel={undefined}>
        <div className="field-row">
          <Select label="Try" options={versions} {...bind("version")} />
          <Select label="On" options={subjects} {...bind("on")} />
          {draft.on === "turns" && <TextField label="Turns" type="number" min={1} required {...bind("turns")} />}
          <TextField label="Trials of each" type="number" min={1} required {...bind("trials")} />
          <TextField
            label="Stop at US dollars"
            type="number"
            min={0}
            step="any"
            placeholder="10"
            {...bind("maxCost")}
          />
        </div>
        <ChecksField label="Checks for every reply" {...bind("checks")} />
        <Picker
          label="May really run"
          hint="Otherwise a call gets only what the same call got in the past turn."
          options={ALLOWANCES}
          whenEmpty={null}
          {...bind("allowed")}
        />
      </Form>
    </div>
  );
}
