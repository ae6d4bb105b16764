import type { AgentDetailsFragment, CreateAgentInput } from "@/api/generated";
import { jsonText, nonBlankLines, parseJson } from "@/ui/format";
import { idsOf } from "@/ui/options";

/** An agent with the settings of its live version, or of another. */
export type AgentSettings = Omit<AgentDetailsFragment, "__typename">;

export const withDraft = (agent: AgentSettings): AgentSettings => ({ ...agent, ...agent.draft });

export function toDraft(agent: AgentSettings | undefined, defaultProvider: string) {
  return {
    name: agent?.name ?? "",
    handle: agent?.handle ?? "",
    description: agent?.description ?? "",
    avatar: agent?.avatar ?? "",
    instructions: agent?.instructions ?? "",
    model: agent?.model ?? defaultProvider,
    configuration: agent?.configuration ? jsonText(agent.configuration) : "",
    visibility: agent?.visibility === "PRIVATE" ? "PRIVATE" : "PUBLIC",
    fallbackModels: agent?.fallbackModels.join("\n") ?? "",
    outputSchema: agent?.outputSchema ? jsonText(agent.outputSchema) : "",
    longHistory: agent?.summarizeHistory === false ? "drop" : "summarise",
    tools: agent?.tools ?? [],
    typedTools: "",
    approvalTools: agent?.approvalTools ?? [],
    typedApprovalTools: "",
    staffApprovalTools: agent?.staffApprovalTools ?? [],
    typedStaffApprovalTools: "",
    guards: agent?.guards ?? [],
    visibleTools: agent?.visibleTools.join(", ") ?? "",
    reasoning: agent?.showReasoning ? "shown" : "hidden",
    subagentIds: idsOf(agent?.subagents ?? []),
    knowledgeBaseIds: idsOf(agent?.knowledgeBases ?? []),
    setupScripts: agent?.setupScripts ?? [],
    cleanupScripts: agent?.cleanupScripts ?? [],
  };
}

const withTyped = (picked: string[], typed: string) => [...new Set([...picked, ...(typed.match(/[^\s,]+/g) ?? [])])];

export function toInput(values: ReturnType<typeof toDraft>): CreateAgentInput {
  const { typedTools, typedApprovalTools, typedStaffApprovalTools, ...untyped } = values;
  const { longHistory, reasoning, ...draft } = untyped;
  return {
    ...draft,
    tools: withTyped(draft.tools, typedTools),
    approvalTools: withTyped(draft.approvalTools, typedApprovalTools),
    staffApprovalTools: withTyped(draft.staffApprovalTools, typedStaffApprovalTools),
    visibleTools: withTyped([], draft.visibleTools),
    showReasoning: reasoning === "shown",
    visibility: draft.visibility === "PRIVATE" ? "PRIVATE" : "PUBLIC",
    fallbackModels: nonBlankLines(draft.fallbackModels),
    outputSchema: draft.outputSchema.trim() ? parseJson(draft.outputSchema, "Output schema") : null,
    summarizeHistory: longHistory === "summarise",
    description: draft.description || null,
    avatar: draft.avatar || null,
    instructions: draft.instructions || null,
    configuration: draft.configuration.trim() ? parseJson(draft.configuration, "Model settings") : null,
  };
}
