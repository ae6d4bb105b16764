import { useMutation } from "@apollo/client/react";
import type { Session } from "gql-server-client";

import { useAgents } from "@/agents/useAgents";
import { SessionSettingsDocument, UpdateSessionDocument } from "@/api/generated";
import { readFresh } from "@/api/live";
import { useIsAdmin } from "@/shell/viewer";
import { Dialog } from "@/ui/Dialog";
import { Picker, TextArea, TextField } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { nonBlankLines } from "@/ui/format";
import { idsOf, nodesAsOptions, stillThere } from "@/ui/options";
import { useEditor } from "@/ui/useEditor";

import { PathsField } from "./PathsField";

interface Settings extends Pick<Session, "id" | "title" | "goal" | "accessiblePaths"> {
  agents: { id: string }[];
}

const toDraft = (session?: Settings) => ({
  title: session?.title ?? "",
  goal: session?.goal ?? "",
  agentIds: idsOf(session?.agents ?? []),
  paths: session?.accessiblePaths.join("\n") ?? "",
});

export function SettingsDialog({ session, onClose }: { session: Settings; onClose: () => void }) {
  const isAdmin = useIsAdmin();
  const { agents } = useAgents();
  const [updateSession] = useMutation(UpdateSessionDocument);
  const options = nodesAsOptions(agents ?? []);
  const { bind, form } = useEditor({
    noun: "session",
    stored: session,
    toDraft,
    readLatest: async (id) => (await readFresh(SessionSettingsDocument, { id })).session,
    // A session has no version, so only what was edited is sent.
    async write({ title, goal, agentIds, paths }, _, { changed }) {
      const input = {
        id: session.id,
        title: changed("title") ? title.trim() || null : undefined,
        goal: changed("goal") ? goal.trim() || null : undefined,
        agentIds: changed("agentIds") ? stillThere(agentIds, agents) : undefined,
        accessiblePaths: changed("paths") ? nonBlankLines(paths) : undefined,
      };
      await updateSession({ variables: { input } });
    },
    onClose,
    options,
  });

  return (
    <Dialog title="Session settings" onClose={onClose}>
      <Form submitLabel="Save" {...form}>
        <TextField label="Title" {...bind("title")} />
        <TextArea label="Goal" hint="Every agent in the session is told." {...bind("goal")} />
        <Picker
          label="Agents"
          hint="The one picked first answers, unless a message addresses another."
          options={options}
          whenEmpty="There are no agents."
          {...bind("agentIds")}
        />
        {isAdmin && <PathsField {...bind("paths")} />}
      </Form>
    </Dialog>
  );
}
