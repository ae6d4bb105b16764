import { useApolloClient } from "@apollo/client/react";
import { useLocation } from "wouter";

import { useAgents } from "@/agents/useAgents";
import { CreateTeamDocument, type TeamDetailsFragment, TeamDocument, UpdateTeamDocument } from "@/api/generated";
import { readFresh } from "@/api/live";
import { Picker, Select, TextField } from "@/ui/fields";
import { Form, FormSection } from "@/ui/Form";
import { idsOf, nodesAsOptions, stillThere } from "@/ui/options";
import { showSuccess } from "@/ui/toast";
import { useEditor } from "@/ui/useEditor";

const DEFAULT_HANDOFFS = 20;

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
  maxHandoffs: draft.maxHandoffs ? Number(draft.maxHandoffs) : DEFAULT_HANDOFFS,
});

export function TeamForm({ team }: { team: TeamDetailsFragment | undefined }) {
  const client = useApolloClient();
  const [, navigate] = useLocation();
  const { agents } = useAgents();
  const options = nodesAsOptions(agents ?? []);
  const { draft, bind, form } = useEditor({
    noun: "team",
    stored: team,
    toDraft,
    readLatest: async (id) => (await readFresh(TeamDocument, { id })).team,
    async write(values, target, { changed }) {
      const input = toInput(
        changed("memberIds") ? { ...values, memberIds: stillThere(values.memberIds, agents) } : values,
      );
      if (!target) {
        const { data } = await client.mutate({ mutation: CreateTeamDocument, variables: { input } });
        return data?.createTeam.team.id;
      }
      await client.mutate({ mutation: UpdateTeamDocument, variables: { input: { ...input, ...target } } });
    },
    onSaved(_, { name }) {
      showSuccess(`${name} is saved.`);
      navigate("/teams");
    },
    onClose: () => navigate("/teams"),
    labels: { maxHandoffs: "hand-off limit" },
    options,
  });

  return (
    <Form submitLabel="Save team" {...form}>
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
          options={[{ value: "", label: "Pick an agent" }, ...options]}
          {...bind("leaderId")}
        />
        <Picker
          label="Teammates"
          options={options.filter(({ value }) => value !== draft.leaderId)}
          whenEmpty="Make more agents to pick them here."
          {...bind("memberIds")}
        />
        <TextField
          label="Most hand-offs in a turn"
          hint="Ends a loop between agents."
          type="number"
          min={0}
          placeholder={String(DEFAULT_HANDOFFS)}
          {...bind("maxHandoffs")}
        />
      </FormSection>
    </Form>
  );
}
