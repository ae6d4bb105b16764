import { useApolloClient } from "@apollo/client/react";
import { Link, useLocation } from "wouter";

import {
  type AgentDetailsFragment,
  AgentDocument,
  type CapabilitiesQuery,
  CreateAgentDocument,
  UpdateAgentDocument,
} from "@/api/generated";
import { useKnowledgeBases } from "@/knowledge/useKnowledgeBases";
import { Picker, Select, TextArea, TextField } from "@/ui/fields";
import { Form, FormSection } from "@/ui/Form";
import { namesAsOptions, nodesAsOptions } from "@/ui/options";
import { showSuccess } from "@/ui/toast";
import { useVersionedDraft } from "@/ui/useVersionedDraft";

import { toDraft, toInput } from "./draft";
import { useAgents } from "./useAgents";

interface AgentFormProps {
  agent: AgentDetailsFragment | undefined;
  capabilities: CapabilitiesQuery["capabilities"];
}

export function AgentForm({ agent, capabilities }: AgentFormProps) {
  const client = useApolloClient();
  const [, navigate] = useLocation();
  const { agents = [] } = useAgents();
  const { knowledgeBases = [] } = useKnowledgeBases();
  const providers = capabilities.providers.map(({ name }) => name);

  const { draft, bind, conflict, save } = useVersionedDraft({
    noun: "agent",
    stored: agent,
    toDraft: (stored) => toDraft(stored, providers[0] ?? ""),
    async readLatest({ id }) {
      return (await client.query({ query: AgentDocument, variables: { id }, fetchPolicy: "no-cache" })).data?.agent;
    },
    async write(values, target) {
      const input = toInput(values);
      if (target) await client.mutate({ mutation: UpdateAgentDocument, variables: { input: { ...input, ...target } } });
      else await client.mutate({ mutation: CreateAgentDocument, variables: { input } });
      showSuccess(`${input.name} is saved.`);
      navigate("/agents");
    },
  });

  // What the agent already has stays on offer, so that it can be taken away after it left the configuration.
  const tools = namesAsOptions([...capabilities.tools, ...(agent?.tools ?? [])]);
  const scripts = namesAsOptions([...capabilities.scripts, ...draft.setupScripts, ...draft.cleanupScripts]);
  const noScripts = "Name scripts under [scripts] in gql-server.toml.";
  function pickTools(picked: string[]) {
    const dropped = draft.tools.filter((tool) => !picked.includes(tool));
    bind("tools").onChange(picked);
    bind("approvalTools").onChange(draft.approvalTools.filter((tool) => !dropped.includes(tool)));
  }

  return (
    <Form submitLabel="Save agent" notice={conflict} onSubmit={save} onCancel={() => navigate("/agents")}>
      <FormSection title="Identity" hint="How people and other agents know it.">
        <div className="field-row">
          <TextField label="Name" required autoFocus={!agent} {...bind("name")} />
          <TextField label="Handle" required placeholder="researcher" {...bind("handle")} />
          <TextField label="Avatar" placeholder="An emoji" {...bind("avatar")} />
        </div>
        <TextField label="Description" hint="Other agents read it to know when to ask." {...bind("description")} />
      </FormSection>
      <FormSection title="Model" hint="Providers come from the server’s configuration.">
        <div className="field-row">
          <Select label="Provider" options={namesAsOptions([...providers, draft.provider])} {...bind("provider")} />
          <TextField label="Model name" placeholder="If the provider has several" {...bind("modelName")} />
        </div>
        <TextArea label="Instructions" className="tall" {...bind("instructions")} />
        <TextArea
          label="Model settings"
          className="mono"
          placeholder='{ "temperature": 0.2 }'
          {...bind("configuration")}
        />
      </FormSection>
      <FormSection title="Abilities" hint="What it may use while it answers.">
        <Picker
          label="Tools"
          options={tools}
          whenEmpty="None are configured."
          value={draft.tools}
          onChange={pickTools}
        />
        <Picker
          label="Needs approval"
          hint="Each call waits for a person."
          options={namesAsOptions([...draft.tools, ...draft.approvalTools])}
          whenEmpty="Pick a tool first."
          {...bind("approvalTools")}
        />
        {draft.tools.length > 0 && (
          <TextField
            label="Also needs approval"
            hint="Single tools of a tool server, by name, with commas between them."
            placeholder="close_ticket, refund"
            {...bind("typedApprovalTools")}
          />
        )}
        <Picker
          label="Knowledge"
          options={nodesAsOptions(knowledgeBases)}
          whenEmpty={<Link href="/knowledge">Add a knowledge base to pick it here.</Link>}
          {...bind("knowledgeBaseIds")}
        />
        <Picker
          label="Subagents"
          options={nodesAsOptions(agents.filter(({ id }) => id !== agent?.id))}
          whenEmpty="Other agents show up here, to be called as tools."
          {...bind("subagentIds")}
        />
      </FormSection>
      <FormSection title="Scripts" hint="They run around each of its runs, in the order picked.">
        <Picker label="Set-up" options={scripts} whenEmpty={noScripts} {...bind("setupScripts")} />
        <Picker label="Clean-up" options={scripts} whenEmpty={noScripts} {...bind("cleanupScripts")} />
      </FormSection>
    </Form>
  );
}
