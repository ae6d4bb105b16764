import { useMutation } from "@apollo/client/react";
import { Link, useLocation } from "wouter";

import { CreateCaseDocument, ReplyForCaseDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { messageHref } from "@/sessions/labels";
import { TextArea, TextField } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { Notice } from "@/ui/Notice";
import { NotFound, Pending } from "@/ui/states";
import { showSuccess } from "@/ui/toast";
import { useEditor } from "@/ui/useEditor";

import { ChecksField, NEW_CHECK, toCheckInputs } from "./checks";
import { Step } from "./Step";
import { stepHref } from "./steps";

/** Makes a case of a past reply. If `messageId` is "new", it asks for a first message instead. */
export function NewCase({ agentId, messageId }: { agentId: string; messageId: string }) {
  const [, navigate] = useLocation();
  const isWritten = messageId === "new";
  const { data, error } = useLive(ReplyForCaseDocument, isWritten ? undefined : { agentId, messageId });
  const [createCase] = useMutation(CreateCaseDocument);
  const back = stepHref(agentId, "cases");
  const { bind, form } = useEditor({
    noun: "case",
    place: `${agentId}:${messageId}`,
    stored: undefined,
    toDraft: () => ({ name: "", content: "", checks: [NEW_CHECK] }),
    async write({ name, content, checks }, _, { newId: id }) {
      const source = isWritten ? { content } : { messageId };
      const input = { id, agentId, ...source, name: name.trim() || null, checks: toCheckInputs(checks) };
      await createCase({ variables: { input } });
      return id;
    },
    onSaved() {
      showSuccess("The case is saved.");
      navigate(back);
    },
    onClose: () => navigate(back),
  });
  if (!isWritten && !data) return <Pending error={error} />;
  const reply = data?.message;
  if (!isWritten && !reply) return <NotFound noun="reply" back={back} />;

  return (
    <Step title="New case" hint="An experiment has the draft answer this message, and applies your checks.">
      {Boolean(data?.cases.totalCount) && <Notice tone="neutral">This reply is a case already.</Notice>}
      {reply && (
        <dl className="exchange">
          <Said by="The customer wrote" text={reply.inReplyTo?.content} />
          <Said by="The agent replied" text={reply.content} />
          <Said by="The customer’s comment" text={reply.feedback?.comment} />
          <Said by="Staff’s comment" text={reply.staffFeedback?.comment} />
        </dl>
      )}
      {reply && (
        <p>
          <Link href={messageHref(reply.session.id, reply.id)}>Read the whole conversation</Link>
        </p>
      )}
      <Form submitLabel="Save case" {...form}>
        {isWritten && <TextArea label="The customer’s first message" required {...bind("content")} />}
        <ChecksField label="What a good reply does" {...bind("checks")} />
        <TextField label="Name" placeholder="Optional" {...bind("name")} />
      </Form>
    </Step>
  );
}

function Said({ by, text }: { by: string; text: string | null | undefined }) {
  return (
    text && (
      <div>
        <dt className="hint">{by}</dt>
        <dd className="plain-text">{text}</dd>
      </div>
    )
  );
}
