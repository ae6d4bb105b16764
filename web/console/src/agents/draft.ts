import type { AgentDetailsFragment, CreateAgentInput } from "@/api/generated";
import { jsonText, parseJson } from "@/ui/format";
import { idsOf } from "@/ui/options";

export function toDraft(agent: AgentDetailsFragment | undefined, defaultProvider: string) {
  // Only the first colon divides: a model's own name may hold more.
  const [provider = defaultProvider, ...modelName] = agent?.model.split(":") ?? [];
  return {
    name: agent?.name ?? "",
    handle: agent?.handle ?? "",
    description: agent?.description ?? "",
    avatar: agent?.avatar ?? "",
    instructions: agent?.instructions ?? "",
    provider,
    modelName: modelName.join(":"),
    configuration: agent?.configuration ? jsonText(agent.configuration) : "",
    tools: agent?.tools ?? [],
    approvalTools: agent?.approvalTools ?? [],
    typedApprovalTools: "",
    subagentIds: idsOf(agent?.subagents ?? []),
    knowledgeBaseIds: idsOf(agent?.knowledgeBases ?? []),
    setupScripts: agent?.setupScripts ?? [],
    cleanupScripts: agent?.cleanupScripts ?? [],
  };
}

export function toInput(values: ReturnType<typeof toDraft>): CreateAgentInput {
  const { provider, modelName, typedApprovalTools, ...draft } = values;
  return {
    ...draft,
    approvalTools: [...new Set([...draft.approvalTools, ...(typedApprovalTools.match(/[^\s,]+/g) ?? [])])],
    description: draft.description || null,
    avatar: draft.avatar || null,
    instructions: draft.instructions || null,
    model: modelName.trim() ? `${provider}:${modelName.trim()}` : provider,
    configuration: draft.configuration.trim() ? parseJson(draft.configuration, "Model settings") : null,
  };
}
