import { useApolloClient } from "@apollo/client/react";
import { Link, useLocation } from "wouter";

import {
  type AgentDetailsFragment,
  AgentDocument,
  type CapabilitiesQuery,
  CreateAgentDocument,
  SaveAgentDraftDocument,
  UpdateAgentDocument,
} from "@/api/generated";
import { readFresh } from "@/api/live";
import { useKnowledgeBases } from "@/knowledge/useKnowledgeBases";
import { Picker, Select, TextArea, TextField } from "@/ui/fields";
import { Form, FormSection } from "@/ui/Form";
import { count } from "@/ui/format";
import { Notice } from "@/ui/Notice";
import { namesAsOptions, nodesAsOptions, stillThere } from "@/ui/options";
import { showSuccess } from "@/ui/toast";
import { useEditor } from "@/ui/useEditor";

import { toDraft, toInput, withDraft } from "./draft";
import { ModelField } from "./ModelField";
import { useAgents } from "./useAgents";

const VISIBILITIES = [
  { value: "PUBLIC", label: "Public: any user can talk to it" },
  { value: "PRIVATE", label: "Private: only where an admin adds it" },
];
const LONG_HISTORIES = [
  { value: "summarise", label: "Summarise the oldest turns" },
  { value: "drop", label: "Leave the oldest turns out" },
];
const REASONINGS = [
  { value: "hidden", label: "For staff only" },
  { value: "shown", label: "Shown to users" },
];

interface AgentFormProps {
  agent: AgentDetailsFragment | undefined;
  capabilities: CapabilitiesQuery["capabilities"];
  /** With this it edits the agent's draft, in place of its live version. */
  asDraft?: { onSaved: (hasWarnings: boolean) => void; onClose: () => void };
}

export function AgentForm({ agent: live, capabilities, asDraft }: AgentFormProps) {
  const agent = live && asDraft ? withDraft(live) : live;
  const client = useApolloClient();
  const [, navigate] = useLocation();
  const { agents } = useAgents();
  const { knowledgeBases } = useKnowledgeBases();
  const providers = capabilities.providers.map(({ name }) => name);

  async function readLatest(id: string) {
    const latest = (await readFresh(AgentDocument, { id })).agent;
    if (!latest || latest.deleted) return null;
    return asDraft ? withDraft(latest) : latest;
  }
  const { draft, bind, form } = useEditor({
    noun: asDraft ? "draft" : "agent",
    stored: agent,
    toDraft: (stored) => toDraft(stored, providers[0] ?? ""),
    readLatest,
    async write(values, target, { changed }) {
      const input = toInput(values);
      if (changed("subagentIds")) input.subagentIds = stillThere(values.subagentIds, agents);
      if (changed("knowledgeBaseIds")) input.knowledgeBaseIds = stillThere(values.knowledgeBaseIds, knowledgeBases);
      if (!target) {
        const { data } = await client.mutate({ mutation: CreateAgentDocument, variables: { input } });
        return data?.createAgent.agent.id;
      }
      const edit = { ...input, ...target };
      // A manifest may have given the draft another handle, which this form does not show.
      if (asDraft)
        await client.mutate({ mutation: SaveAgentDraftDocument, variables: { input: { ...edit, handle: undefined } } });
      else await client.mutate({ mutation: UpdateAgentDocument, variables: { input: edit } });
    },
    async onSaved(id, { name }) {
      if (!asDraft) showSuccess(`${name} is saved.`);
      const hasWarnings = Boolean((await readLatest(id))?.warnings.length);
      if (asDraft) asDraft.onSaved(hasWarnings);
      else navigate(hasWarnings ? `/agents/${id}` : "/agents");
    },
    onClose: asDraft?.onClose ?? (() => navigate("/agents")),
    labels: { configuration: "model settings" },
    options: nodesAsOptions([...(agents ?? []), ...(knowledgeBases ?? [])]),
  });

  const warnings = agent?.warnings ?? [];
  const warningsOf = (name: string) =>
    warnings.filter((text) => text.startsWith(`${name}: `)).map((text) => text.slice(name.length + 2));
  const field = <Name extends keyof typeof draft>(name: Name) => ({ ...bind(name), warnings: warningsOf(name) });
  const warned = warnings.length > 0 && (
    <Notice tone="warning" title={`Saved with ${count(warnings.length, "warning")}`}>
      Each stands beside the field that causes it.
    </Notice>
  );

  // What the agent already has stays on offer, so that it can be taken away after it left the configuration.
  const tools = namesAsOptions([...capabilities.tools, ...(agent?.tools ?? [])]);
  const scripts = namesAsOptions([...capabilities.scripts, ...draft.setupScripts, ...draft.cleanupScripts]);
  const noScripts = "Name scripts under [scripts] in gql-server.toml.";
  function pickTools(picked: string[]) {
    const dropped = draft.tools.filter((tool) => !picked.includes(tool));
    bind("tools").onChange(picked);
    for (const name of ["approvalTools", "staffApprovalTools"] as const) {
      bind(name).onChange(draft[name].filter((tool) => !dropped.includes(tool)));
    }
  }

  const instructions = <TextArea label="Instructions" className="tall" {...field("instructions")} />;
  return (
    <Form submitLabel={asDraft ? "Save draft" : "Save agent"} {...form} notice={form.notice || warned}>
      {asDraft && (
        <FormSection title="Behaviour" hint="Most fixes are made here. All other settings follow.">
          {instructions}
        </FormSection>
      )}
      <FormSection title="Identity" hint="How people and other agents know it.">
        <div className="field-row">
          <TextField label="Name" required autoFocus={!agent} {...bind("name")} />
          {!asDraft && <TextField label="Handle" required placeholder="researcher" {...bind("handle")} />}
          <TextField label="Avatar" placeholder="An emoji" {...bind("avatar")} />
        </div>
        <TextField label="Description" hint="Other agents read it to know when to ask." {...bind("description")} />
        <Select label="Visibility" options={VISIBILITIES} {...bind("visibility")} />
      </FormSection>
      <FormSection title="Model" hint="Providers come from the server’s configuration.">
        <ModelField providers={providers} {...field("model")} />
        <TextArea
          label="Fallback models"
          hint="One on each line, as provider:model. They are tried in order when the model is unavailable."
          {...field("fallbackModels")}
        />
        {!asDraft && instructions}
        <TextArea
          label="Model settings"
          className="mono"
          placeholder='{ "temperature": 0.2 }'
          {...field("configuration")}
        />
        <TextArea
          label="Output schema"
          hint="A JSON Schema that each reply must satisfy."
          className="mono"
          {...field("outputSchema")}
        />
        <Select label="When a session outgrows the model’s window" options={LONG_HISTORIES} {...bind("longHistory")} />
      </FormSection>
      <FormSection title="Abilities" hint="What it may use while it answers.">
        <Picker
          label="Tools"
          options={tools}
          whenEmpty="None are configured."
          value={draft.tools}
          onChange={pickTools}
          warnings={warningsOf("tools")}
        />
        <TextField
          label="Parts of servers"
          hint="Single tools in place of a whole tool server, with commas between them."
          placeholder="tickets/close_ticket"
          {...bind("typedTools")}
        />
        <Picker
          label="Needs approval"
          hint="Each call waits for a person."
          options={namesAsOptions([...draft.tools, ...draft.approvalTools])}
          whenEmpty="Pick a tool first."
          {...field("approvalTools")}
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
          label="Needs staff approval"
          hint="Each call waits in the inbox for staff or an admin."
          options={namesAsOptions([...draft.tools, ...draft.staffApprovalTools])}
          whenEmpty="Pick a tool first."
          {...field("staffApprovalTools")}
        />
        {draft.tools.length > 0 && (
          <TextField
            label="Also needs staff approval"
            hint="Single tools of a tool server, by name, with commas between them."
            {...bind("typedStaffApprovalTools")}
          />
        )}
        <Picker
          label="Knowledge"
          options={nodesAsOptions(knowledgeBases ?? [])}
          whenEmpty={<Link href="/knowledge">Add a knowledge base to pick it here.</Link>}
          {...field("knowledgeBaseIds")}
        />
        <Picker
          label="Subagents"
          options={nodesAsOptions(agents?.filter(({ id }) => id !== agent?.id) ?? [])}
          whenEmpty="Other agents show up here, to be called as tools."
          {...field("subagentIds")}
        />
      </FormSection>
      <FormSection title="Checks" hint="They also bind its subagents, and the agents that it hands off to.">
        <Picker
          label="Guards"
          hint="They check messages, calls, results and replies."
          options={namesAsOptions([...capabilities.guards, ...draft.guards])}
          whenEmpty="Name guards under [guards] in gql-server.toml."
          {...field("guards")}
        />
      </FormSection>
      <FormSection title="What users see" hint="They always see replies, and each call’s name and status.">
        <TextField
          label="Calls shown in full"
          hint="Tools, tool servers, subagents’ handles and scripts, with commas between them. * shows all."
          {...field("visibleTools")}
        />
        <Select label="Reasoning" options={REASONINGS} {...bind("reasoning")} />
      </FormSection>
      {agent && !asDraft && (
        <FormSection title="Labels" hint="A model answers your questions about a sample of its sessions.">
          <p>
            Set the questions, and read the answers, in <Link href={`/agents/${agent.id}/report`}>its report</Link>.
          </p>
        </FormSection>
      )}
      <FormSection title="Scripts" hint="They run around each of its runs, in the order picked.">
        <Picker label="Set-up" options={scripts} whenEmpty={noScripts} {...bind("setupScripts")} />
        <Picker label="Clean-up" options={scripts} whenEmpty={noScripts} {...bind("cleanupScripts")} />
      </FormSection>
    </Form>
  );
}
