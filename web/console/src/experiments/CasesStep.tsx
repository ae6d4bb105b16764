import { useMutation } from "@apollo/client/react";
import { ListPlus, Plus } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";

import { CasesDocument, type CaseSource, CreateCasesDocument, DeleteCaseDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { excerpt, messageHref } from "@/sessions/labels";
import { Button } from "@/ui/Button";
import { DeleteButton } from "@/ui/DeleteButton";
import { Dialog } from "@/ui/Dialog";
import { openDialog } from "@/ui/Dialogs";
import { Select } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { count } from "@/ui/format";
import { Pager } from "@/ui/Pager";
import { Pending } from "@/ui/states";
import { Time } from "@/ui/Time";
import { showSuccess } from "@/ui/toast";
import { useEditor } from "@/ui/useEditor";
import { PERIODS, startOfPeriod } from "@/usage/periods";
import { Ratings } from "@/usage/Ratings";

import { ChecksField, describeCheck, NEW_CHECK, toCheckInputs } from "./checks";
import { NextLink, Step } from "./Step";
import { type Progress, stepHref } from "./steps";

const SOURCES = [
  { value: "RATED_DOWN", label: "Got a thumbs-down" },
  { value: "TAKEOVERS", label: "Came before a takeover" },
  { value: "DENIED_APPROVALS", label: "Had a call denied" },
] satisfies { value: CaseSource; label: string }[];

export function CasesStep({ agent: { id: agentId } }: Progress) {
  const [cursors, setCursors] = useState<string[]>([]);
  const { data, error } = useLive(CasesDocument, { agentId, before: cursors.at(-1) });
  const [deleteCase] = useMutation(DeleteCaseDocument);
  const page = data?.cases;
  const actions = (
    <>
      <Link href={stepHref(agentId, "cases", "new")} className="button">
        <Plus />
        Write a case
      </Link>
      <Button
        icon={ListPlus}
        onClick={() => openDialog((close) => <CollectDialog agentId={agentId} onClose={close} />)}
      >
        Collect cases
      </Button>
      <NextLink href={stepHref(agentId, "draft")}>Edit the draft</NextLink>
    </>
  );
  return (
    <Step title="Cases" hint="Messages that the agent should answer better, and what to check." actions={actions}>
      {!page && <Pending error={error} />}
      {page?.nodes.length === 0 && <p className="muted">None yet. Make one of a rated reply below.</p>}
      <ul className="rows" aria-label="Cases">
        {page?.nodes.toReversed().map(({ id, name, content, message, checks, createdAt }) => {
          const title = name ?? (excerpt(content ?? message?.inReplyTo?.content ?? "") || "A message without text");
          return (
            <li key={id} className="record">
              <div className="record-text">
                <p className="truncate">
                  {message ? <Link href={messageHref(message.session.id, message.id)}>{title}</Link> : title}
                </p>
                <p className="hint">{checks.map(describeCheck).join(" · ") || "No checks"}</p>
              </div>
              <Time value={createdAt} />
              <div className="buttons">
                <DeleteButton
                  label="Delete case"
                  consequence="Its results in experiments go with it. The conversation stays."
                  onDelete={() => deleteCase({ variables: { id } })}
                />
              </div>
            </li>
          );
        })}
      </ul>
      <Pager
        cursors={cursors}
        older={page?.pageInfo.hasPreviousPage && page.pageInfo.startCursor}
        onChange={setCursors}
      />
      <Ratings agentId={agentId} />
    </Step>
  );
}

function CollectDialog({ agentId, onClose }: { agentId: string; onClose: () => void }) {
  const [createCases] = useMutation(CreateCasesDocument);
  const { bind, form } = useEditor({
    noun: "collection of cases",
    place: agentId,
    stored: undefined,
    toDraft: () => ({ source: "RATED_DOWN", days: "30", checks: [NEW_CHECK] }),
    async write({ source, days, checks }) {
      const from = new Date(startOfPeriod(Number(days))).toISOString();
      const input = { agentId, source: source as CaseSource, from, checks: toCheckInputs(checks) };
      const made = (await createCases({ variables: { input } })).data?.createCases.cases.length;
      if (!made) throw new Error("No such reply is left to make a case of in this period.");
      showSuccess(`Made ${count(made, "case")}.`);
    },
    onClose,
  });
  return (
    <Dialog title="Collect cases" onClose={onClose}>
      <Form submitLabel="Make cases" {...form}>
        <p className="muted">It takes the newest 1,000 such replies that are not cases yet.</p>
        <div className="field-row">
          <Select label="Replies that" options={SOURCES} {...bind("source")} />
          <Select label="Period" options={PERIODS} {...bind("days")} />
        </div>
        <ChecksField label="What a good reply does" {...bind("checks")} />
      </Form>
    </Dialog>
  );
}
