import { useMutation } from "@apollo/client/react";
import { useMemo } from "react";

import { useAgents } from "@/agents/useAgents";
import {
  CreateScheduleDocument,
  ScheduleDocument,
  type ScheduleRowFragment,
  UpdateScheduleDocument,
} from "@/api/generated";
import { readFresh } from "@/api/live";
import { Dialog } from "@/ui/Dialog";
import { Select, TextArea, TextField } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { nodesAsOptions } from "@/ui/options";
import { useEditor } from "@/ui/useEditor";

import { wallClock, zoneOptions } from "./zones";

const REPETITIONS = [
  { value: "repeatedly", label: "Repeatedly" },
  { value: "once", label: "Once" },
];

/** One value, so that two people's edits never mix into a time that neither chose. */
type Timing = [repetition: string, cronOrTime: string, timeZone: string];

function toDraft(schedule?: ScheduleRowFragment) {
  const zone = schedule?.timeZone ?? Intl.DateTimeFormat().resolvedOptions().timeZone;
  const timing: Timing =
    schedule?.cron === null
      ? ["once", schedule.runAt ? wallClock(schedule.runAt, zone) : "", zone]
      : ["repeatedly", schedule?.cron ?? "", zone];
  return { agentId: "", content: schedule?.content ?? "", timing, owner: "" };
}

const toInput = ([repetition, when, timeZone]: Timing) =>
  repetition === "once" ? { runAt: when, timeZone } : { cron: when, timeZone };

export function ScheduleDialog({ schedule, onClose }: { schedule?: ScheduleRowFragment; onClose: () => void }) {
  const { agents = [] } = useAgents();
  const [create] = useMutation(CreateScheduleDocument);
  const [update] = useMutation(UpdateScheduleDocument);
  const { draft, bind, form, isNew } = useEditor({
    noun: "schedule",
    stored: schedule,
    toDraft,
    async readLatest(id) {
      const { node } = await readFresh(ScheduleDocument, { id });
      return node?.__typename === "Schedule" ? node : null;
    },
    async write({ agentId, content, timing, owner }, target, { newId: id, changed }) {
      if (target)
        await update({ variables: { input: { ...target, content, ...(changed("timing") && toInput(timing)) } } });
      else
        await create({
          variables: { input: { id, agentId, content, owner: owner.trim() || null, ...toInput(timing) } },
        });
    },
    onClose,
    labels: { content: "message" },
  });
  const [repetition, when, zone] = draft.timing;
  const setTiming = bind("timing").onChange;
  const whenField = { value: when, onChange: (typed: string) => setTiming([repetition, typed, zone]) };
  const zones = useMemo(() => zoneOptions(zone), [zone]);
  const hasRun = !isNew && toDraft(schedule).timing[1] === "";

  return (
    <Dialog title={isNew ? "New schedule" : "Edit schedule"} onClose={onClose}>
      <Form submitLabel="Save" {...form}>
        {isNew && (
          <Select
            label="Agent"
            required
            options={[{ value: "", label: "Pick one" }, ...nodesAsOptions(agents)]}
            {...bind("agentId")}
          />
        )}
        <TextArea label="Message" required {...bind("content")} />
        <div className="field-row">
          <Select
            label="Runs"
            options={REPETITIONS}
            value={repetition}
            onChange={(picked) => setTiming([picked, "", zone])}
          />
          <Select
            label="Time zone"
            options={zones}
            value={zone}
            onChange={(picked) => setTiming([repetition, when, picked])}
          />
        </div>
        {repetition === "once" ? (
          <TextField
            label="Time"
            type="datetime-local"
            hint={
              schedule && hasRun
                ? "Its time has come. Give another to run it again."
                : "As the clocks of that zone show it."
            }
            required={!hasRun || zone !== schedule?.timeZone}
            {...whenField}
          />
        ) : (
          <TextField
            label="Cron expression"
            hint="Minute, hour, day of month, month and day of week."
            placeholder="30 9 * * MON-FRI"
            className="mono"
            required
            {...whenField}
          />
        )}
        {isNew && (
          <TextField label="Owner" hint="The user who gets the new sessions. By default, you do." {...bind("owner")} />
        )}
      </Form>
    </Dialog>
  );
}
