import { useMutation } from "@apollo/client/react";

import { useAgents } from "@/agents/useAgents";
import { CreateScheduleDocument, type ScheduleRowFragment, UpdateScheduleDocument } from "@/api/generated";
import { Dialog } from "@/ui/Dialog";
import { Select, TextArea, TextField } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { nodesAsOptions } from "@/ui/options";
import { useDraft } from "@/ui/useDraft";

const REPETITIONS = [
  { value: "repeatedly", label: "Repeatedly" },
  { value: "once", label: "Once" },
];

export function ScheduleDialog({ schedule, onClose }: { schedule?: ScheduleRowFragment; onClose: () => void }) {
  const { agents = [] } = useAgents();
  const [create] = useMutation(CreateScheduleDocument);
  const [update] = useMutation(UpdateScheduleDocument);
  const stored = {
    agentId: "",
    content: schedule?.content ?? "",
    repetition: schedule && !schedule.cron ? "once" : "repeatedly",
    cron: schedule?.cron ?? "",
    runAt: "",
    timeZone: schedule?.timeZone ?? Intl.DateTimeFormat().resolvedOptions().timeZone,
    owner: "",
  };
  const { draft, bind, edits, discard, restored } = useDraft(stored, `schedule:${schedule?.id ?? "new"}`);
  const repeats = draft.repetition === "repeatedly";

  function close() {
    discard();
    onClose();
  }

  async function save() {
    const { agentId, content, cron, runAt, timeZone, owner } = draft;
    if (schedule) {
      const edited = (name: "content" | "cron" | "timeZone") => (name in edits ? draft[name] : undefined);
      const input = { id: schedule.id, content: edited("content"), cron: edited("cron"), timeZone: edited("timeZone") };
      await update({ variables: { input } });
    } else {
      const input = { agentId, content, timeZone, owner: owner.trim() || null, ...(repeats ? { cron } : { runAt }) };
      await create({ variables: { input } });
    }
    close();
  }

  return (
    <Dialog title={schedule ? "Edit schedule" : "New schedule"} onClose={onClose}>
      <Form submitLabel="Save" notice={restored} onSubmit={save} onCancel={close}>
        {!schedule && (
          <div className="field-row">
            <Select
              label="Agent"
              required
              options={[{ value: "", label: "Pick one" }, ...nodesAsOptions(agents)]}
              {...bind("agentId")}
            />
            <Select label="Runs" options={REPETITIONS} {...bind("repetition")} />
          </div>
        )}
        <TextArea
          label="Message"
          hint={schedule && !repeats && "It runs once. To change its time, make a new schedule."}
          required
          {...bind("content")}
        />
        {repeats && (
          <TextField
            label="Cron expression"
            hint="Minute, hour, day of month, month and day of week."
            placeholder="30 9 * * MON-FRI"
            className="mono"
            required
            {...bind("cron")}
          />
        )}
        {!repeats && !schedule && <TextField label="Time" type="datetime-local" required {...bind("runAt")} />}
        {(repeats || !schedule) && <TextField label="Time zone" required {...bind("timeZone")} />}
        {!schedule && (
          <TextField label="Owner" hint="The user who gets the new sessions. By default, you do." {...bind("owner")} />
        )}
      </Form>
    </Dialog>
  );
}
