import { useMutation } from "@apollo/client/react";
import type { Session } from "gql-server-client";

import { useAgents } from "@/agents/useAgents";
import { UpdateSessionDocument } from "@/api/generated";
import { useIsAdmin } from "@/shell/viewer";
import { Dialog } from "@/ui/Dialog";
import { Picker, TextArea, TextField } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { nonBlankLines } from "@/ui/format";
import { idsOf, nodesAsOptions } from "@/ui/options";
import { useDraft } from "@/ui/useDraft";

import { PathsField } from "./PathsField";

export function SettingsDialog({ session, onClose }: { session: Session; onClose: () => void }) {
  const isAdmin = useIsAdmin();
  const { agents } = useAgents();
  const [updateSession] = useMutation(UpdateSessionDocument);
  const { draft, bind, changed, discard, restored } = useDraft(
    {
      title: session.title ?? "",
      goal: session.goal ?? "",
      agentIds: idsOf(session.agents),
      paths: session.accessiblePaths.join("\n"),
    },
    `session:${session.id}`,
  );

  function close() {
    discard();
    onClose();
  }

  // Only what was edited is sent, so a rename can't undo what someone else changed meanwhile.
  async function save() {
    const input = {
      id: session.id,
      title: changed("title") ? draft.title.trim() || null : undefined,
      goal: changed("goal") ? draft.goal.trim() || null : undefined,
      agentIds: changed("agentIds") ? draft.agentIds.filter((id) => idsOf(agents ?? []).includes(id)) : undefined,
      accessiblePaths: changed("paths") ? nonBlankLines(draft.paths) : undefined,
    };
    await updateSession({ variables: { input } });
    close();
  }

  return (
    <Dialog title="Session settings" onClose={onClose}>
      <Form submitLabel="Save" notice={restored} onSubmit={save} onCancel={close}>
        <TextField label="Title" {...bind("title")} />
        <TextArea label="Goal" hint="Every agent in the session is told." {...bind("goal")} />
        <Picker
          label="Agents"
          hint="The one picked first answers, unless a message addresses another."
          options={nodesAsOptions(agents ?? [])}
          whenEmpty="There are no agents."
          {...bind("agentIds")}
        />
        {isAdmin && <PathsField {...bind("paths")} />}
      </Form>
    </Dialog>
  );
}
