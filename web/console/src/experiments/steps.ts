import type { ImprovementQuery } from "@/api/generated";

export type StepName = "cases" | "draft" | "chat" | "experiments" | "rollout";

/** How far an agent's improvement has come. Each step is given it. */
export interface Progress {
  agent: NonNullable<ImprovementQuery["agent"]>;
  caseCount: number;
  /** The latest experiment on the draft as it stands. */
  tested: ImprovementQuery["experiments"]["nodes"][number] | undefined;
}

export const stepHref = (agentId: string, step: StepName, item?: string) =>
  `/agents/${agentId}/improve/${step}${item ? `/${item}` : ""}`;
