import { RunBranchesDocument, type RunBranchesQuery, RunDocument, type RunSummaryFragment } from "@/api/generated";
import { readFresh } from "@/api/live";

import { type Step, stepsOf } from "./steps";

export interface TreeNode {
  run: RunSummaryFragment & { handoffText?: string | null };
  steps: Step[];
  depth: number;
}

type Branches = NonNullable<RunBranchesQuery["run"]>;
type Handoff = Branches["handoffs"][number];

const branchesOf = async (id: string) => (await readFresh(RunBranchesDocument, { id })).run;

/** A hand-off answers the reply that asked for it. Until it has begun to, only its turn is known. */
const senderOf = (handoff: Handoff) => handoff.messages.nodes[0]?.inReplyTo?.run?.id ?? handoff.origin?.id;

/** A run and all that it started, in the order shown. `chain` holds its turn's hand-offs. */
async function subtree(run: TreeNode["run"], depth: number, chain: Handoff[]): Promise<TreeNode[]> {
  const own = await branchesOf(run.id);
  const branches = [...(own?.children ?? []), ...chain.filter((handoff) => senderOf(handoff) === run.id)];
  const subtrees = await Promise.all(branches.map((branch) => subtree(branch, depth + 1, chain)));
  return [{ run, steps: own ? stepsOf(own) : [], depth }, ...subtrees.flat()];
}

export async function readRun(id: string) {
  const { run } = await readFresh(RunDocument, { id });
  if (!run) return null;
  const chain = (await branchesOf(run.origin?.id ?? id))?.handoffs ?? [];
  const asHandoff = chain.find((handoff) => handoff.id === id);
  return { run, callerId: asHandoff ? senderOf(asHandoff) : run.parent?.id, tree: await subtree(run, 0, chain) };
}
