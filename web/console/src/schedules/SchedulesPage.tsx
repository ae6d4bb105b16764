import { useMutation } from "@apollo/client/react";
import { CalendarClock, Pause, Pencil, Play, Plus } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";

import { inLocalTime } from "@/api/errors";
import {
  DeleteScheduleDocument,
  type ScheduleRowFragment,
  SchedulesDocument,
  UpdateScheduleDocument,
} from "@/api/generated";
import { useLive } from "@/api/live";
import { Avatar } from "@/ui/Avatar";
import { Button, IconButton } from "@/ui/Button";
import { DeleteButton } from "@/ui/DeleteButton";
import { openDialog } from "@/ui/Dialogs";
import { Page } from "@/ui/Page";
import { Pager } from "@/ui/Pager";
import { EmptyState, Pending } from "@/ui/states";
import { lookOf } from "@/ui/status";

import { ScheduleDialog } from "./ScheduleDialog";
import { timeIn, zoneLabel } from "./zones";

const edit = (schedule?: ScheduleRowFragment) =>
  openDialog((close) => <ScheduleDialog schedule={schedule} onClose={close} />);

/** A refused tick's reason begins with the API's error code. */
const withoutCode = (reason: string) => reason.replace(/^[A-Z_]+: /, "");

export function SchedulesPage() {
  const [cursors, setCursors] = useState<string[]>([]);
  const { data, error } = useLive(SchedulesDocument, { before: cursors.at(-1) });
  const page = data?.schedules;
  const create = (
    <Button variant="primary" icon={Plus} onClick={() => edit()}>
      New schedule
    </Button>
  );
  return (
    <Page title="Schedules" subtitle="Messages that are sent to agents at set times." actions={create}>
      {!page && <Pending error={error} />}
      {page?.nodes.length === 0 && cursors.length === 0 && (
        <EmptyState icon={CalendarClock} title="No schedules yet">
          Choose New schedule. Reminders that agents set show here too.
        </EmptyState>
      )}
      <ul className="rows" aria-label="Schedules">
        {page?.nodes.toReversed().map((schedule) => (
          <Row key={schedule.id} schedule={schedule} />
        ))}
      </ul>
      <Pager
        cursors={cursors}
        older={page?.pageInfo.hasPreviousPage && page.pageInfo.startCursor}
        onChange={setCursors}
      />
    </Page>
  );
}

function Row({ schedule }: { schedule: ScheduleRowFragment }) {
  const { id, agent, cron, timeZone, paused, nextRunAt, lastRun } = schedule;
  const [toggle] = useMutation(UpdateScheduleDocument, { variables: { input: { id, paused: !paused } } });
  const [remove] = useMutation(DeleteScheduleDocument, { variables: { id } });
  const [lastTick] = schedule.ticks.nodes;
  const once = schedule.isReminder ? "Reminder" : "Once";
  return (
    <li className="record">
      <Avatar name={agent.name} avatar={agent.avatar} />
      <div className="record-text">
        <strong className="truncate">{schedule.content}</strong>
        <p className="hint">
          {agent.name}
          {schedule.owner && ` for ${schedule.owner}`} · {cron ? <code>{cron}</code> : once} · {zoneLabel(timeZone)}
        </p>
        {lastTick?.reason && (
          <p className="run-error">
            It did not run at {timeIn(lastTick.dueAt, timeZone)}. {inLocalTime(withoutCode(lastTick.reason))}
          </p>
        )}
      </div>
      <div className="hint">
        {nextRunAt ? (
          <p>
            Next: <time dateTime={nextRunAt}>{timeIn(nextRunAt, timeZone)}</time>
          </p>
        ) : (
          <p>{paused ? "Paused" : "No run is left"}</p>
        )}
        {lastRun && <Link href={`/runs/${lastRun.id}`}>Last run: {lookOf(lastRun.status).label}</Link>}
      </div>
      <div className="buttons">
        {(paused || nextRunAt) && (
          <IconButton icon={paused ? Play : Pause} label={paused ? "Resume" : "Pause"} onClick={() => toggle()} />
        )}
        <IconButton icon={Pencil} label="Edit schedule" onClick={() => edit(schedule)} />
        <DeleteButton
          label="Delete schedule"
          consequence="It starts no more runs. The sessions that it made stay."
          onDelete={() => remove()}
        />
      </div>
    </li>
  );
}
