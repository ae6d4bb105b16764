import { useApolloClient } from "@apollo/client/react";
import { useLocation } from "wouter";

import { useAgents } from "@/agents/useAgents";
import { CreateTeamDocument, type TeamDetailsFragment, TeamDocument, UpdateTeamDocument } from "@/api/generated";
import { Picker, Select, TextField } from "@/ui/fields";
import { Form, FormSection } from "@/ui/Form";
import { idsOf, nodesAsOptions } from "@/ui/options";
import { showSuccess } from "@/ui/toast";
import { useVersionedDraft } from "@/ui/useVersionedDraft";

const toDraft = (team?: TeamDetailsFragment) => ({
  name: team?.name ?? "",
  handle: team?.handle ?? "",
  description: team?.description ?? "",
  leaderId: team?.leader.id ?? "",
  memberIds: idsOf(team?.members ?? []),
  maxHandoffs: String(team?.maxHandoffs ?? ""),
});

const toInput = (draft: ReturnType<typeof toDraft>) => ({
  ...draft,
  description: draft.description || null,
  memberIds: [...new Set([draft.leaderId, ...draft.memberIds])],
  maxHandoffs: draft.maxHandoffs ? Number(draft.maxHandoffs) : undefined,
});

export function TeamForm({ team }: { team: TeamDetailsFragment | undefined }) {
  const client = useApolloClient();
  const [, navigate] = useLocation();
  const agents = nodesAsOptions(useAgents().agents ?? []);
  const { draft, bind, notice, save, cancel } = useVersionedDraft({
    noun: "team",
    stored: team,
    toDraft,
    async readLatest({ id }) {
      return (await client.query({ query: TeamDocument, variables: { id }, fetchPolicy: "no-cache" })).data?.team;
    },
    async write(values, target) {
      const input = toInput(values);
      if (target) await client.mutate({ mutation: UpdateTeamDocument, variables: { input: { ...input, ...target } } });
      else await client.mutate({ mutation: CreateTeamDocument, variables: { input } });
      showSuccess(`${input.name} is saved.`);
    },
    onClose: () => navigate("/teams"),
  });

  return (
    <Form submitLabel="Save team" notice={notice} onSubmit={save} onCancel={cancel}>
      <FormSection title="Identity" hint="A message that starts with its @handle goes to the leader.">
        <div className="field-row">
          <TextField label="Name" required autoFocus={!team} {...bind("name")} />
          <TextField label="Handle" required placeholder="support" {...bind("handle")} />
        </div>
        <TextField label="Description" {...bind("description")} />
      </FormSection>
      <FormSection title="Members" hint="An agent hands work to a teammate by writing [@handle: the task].">
        <Select
          label="Leader"
          required
          options={[{ value: "", label: "Pick an agent" }, ...agents]}
          {...bind("leaderId")}
        />
        <Picker
          label="Teammates"
          options={agents.filter(({ value }) => value !== draft.leaderId)}
          whenEmpty="Make more agents to pick them here."
          {...bind("memberIds")}
        />
        <TextField
          label="Most hand-offs in a turn"
          hint="Ends a loop between agents."
          type="number"
          min={0}
          placeholder="20"
          {...bind("maxHandoffs")}
        />
      </FormSection>
    </Form>
  );
}
