import { useMutation } from "@apollo/client/react";
import { type ReactNode, useState } from "react";

import { Changes } from "@/agents/Changes";
import { errorCode } from "@/api/errors";
import { AgentDocument, PublishAgentDocument, type VersionFragment } from "@/api/generated";
import { readFresh } from "@/api/live";
import { Dialog } from "@/ui/Dialog";
import { TextField } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { Notice } from "@/ui/Notice";
import { showSuccess } from "@/ui/toast";

import type { Progress } from "./steps";

const FIRST_PERCENT = 10;

interface PublishDialogProps {
  agent: Progress["agent"];
  draft: VersionFragment;
  onClose: () => void;
}

/** Publishes exactly the state of the draft that it shows. The server refuses if another was saved meanwhile. */
export function PublishDialog({ agent, draft, onClose }: PublishDialogProps) {
  return (
    <Dialog title="Publish the draft" onClose={onClose}>
      <ShareForm id={agent.id} version={draft.version} least={1} suggested={FIRST_PERCENT} onClose={onClose}>
        <div className="wide-dialog">
          <Changes from={agent} to={draft} />
        </div>
        {agent.rollout?.status === "RUNNING" && (
          <Notice tone="warning">This ends the rollout of version {agent.rollout.version}.</Notice>
        )}
      </ShareForm>
    </Dialog>
  );
}

export function WidenDialog({
  percent,
  ...rest
}: {
  id: string;
  version: number;
  percent: number;
  onClose: () => void;
}) {
  return (
    <Dialog title={`Widen version ${rest.version}`} onClose={rest.onClose}>
      <ShareForm least={percent + 1} suggested={Math.min(100, 2 * percent)} {...rest}>
        <p className="muted">The {percent}% who have it keep it.</p>
      </ShareForm>
    </Dialog>
  );
}

interface ShareFormProps {
  id: string;
  version: number;
  least: number;
  suggested: number;
  onClose: () => void;
  children: ReactNode;
}

function ShareForm({ id, version, least, suggested, onClose, children }: ShareFormProps) {
  const [publish] = useMutation(PublishAgentDocument);
  const [percent, setPercent] = useState(String(suggested));
  const audience = Number(percent) === 100 ? "everyone" : `${percent}%`;
  async function submit() {
    try {
      await publish({ variables: { input: { id, version, percent: Number(percent) } } });
    } catch (error) {
      const isOfDraft = version < 0 && errorCode(error) === "CONFLICT";
      if (!isOfDraft || (await readFresh(AgentDocument, { id })).agent?.draft?.version === version) throw error;
      throw new Error("Someone changed the draft meanwhile, or it is published already. Close this, and look again.", {
        cause: error,
      });
    }
    showSuccess(`Published to ${audience}.`);
    onClose();
  }
  return (
    <Form submitLabel={percent ? `Publish to ${audience}` : "Publish"} onSubmit={submit} onCancel={onClose}>
      {children}
      <TextField
        label="Share of customers, in percent"
        hint="It can only grow. At 100 the version is live, and nothing rolls it back by itself."
        type="number"
        min={least}
        max={100}
        required
        value={percent}
        onChange={setPercent}
      />
    </Form>
  );
}
