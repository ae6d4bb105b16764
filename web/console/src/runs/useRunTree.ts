import { isUnfinished } from "gql-server-client";
import { useEffect, useState } from "react";
import { exhaustMap, filter, timer } from "rxjs";

import { client } from "@/api/client";
import { RunBranchesDocument, type RunSummaryFragment } from "@/api/generated";

import { POLLING } from "./lifecycle";

export interface TreeNode {
  run: RunSummaryFragment & { handoffText?: string | null };
  depth: number;
}

/** All that a run started, in the order shown. */
async function descendants(run: Pick<RunSummaryFragment, "id" | "kind">, depth: number): Promise<TreeNode[]> {
  const variables = { id: run.id };
  const { data } = await client.query({ query: RunBranchesDocument, variables, fetchPolicy: "no-cache" });
  const branches = data?.run ? [...data.run.children, ...(run.kind === "TURN" ? data.run.handoffs : [])] : [];
  const subtrees = branches.map(async (branch) => [{ run: branch, depth }, ...(await descendants(branch, depth + 1))]);
  return (await Promise.all(subtrees)).flat();
}

export function useRunTree(run: RunSummaryFragment & { chainFinished: boolean }) {
  const [tree, setTree] = useState<{ nodes: TreeNode[]; error?: unknown }>({ nodes: [] });
  const { id, kind } = run;
  const growing = isUnfinished(run) || !run.chainFinished;
  useEffect(() => {
    const subscription = timer(0, POLLING.pollInterval)
      .pipe(
        filter((tick) => tick === 0 || (growing && !document.hidden)),
        exhaustMap(() => descendants({ id, kind }, 1)),
      )
      .subscribe({ next: (nodes) => setTree({ nodes }), error: (error: unknown) => setTree({ nodes: [], error }) });
    return () => subscription.unsubscribe();
  }, [id, kind, growing]);
  const nodes: TreeNode[] = [{ run, depth: 0 }, ...tree.nodes];
  return { nodes, error: tree.error };
}
