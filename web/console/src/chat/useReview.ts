import { createContext, useMemo } from "react";

import { ReviewDocument, VerdictsDocument } from "@/api/generated";
import { readFresh, useLiveRead } from "@/api/live";
import { firstPages } from "@/api/paging";

async function readReview(id: string) {
  const [{ session }, verdicts] = await Promise.all([
    readFresh(ReviewDocument, { id }),
    firstPages(Infinity, async (after) => (await readFresh(VerdictsDocument, { id, after })).guardVerdicts),
  ]);
  return {
    assignee: session?.assignee ?? null,
    approvals: session?.runs.nodes.flatMap((run) => run.interrupts).filter(({ approved }) => approved !== null) ?? [],
    verdicts: verdicts.nodes.toReversed(),
  };
}

/** What staff know of a session beyond its chat: who looks after it, who decided its approvals, and what guards did. */
export type Review = Awaited<ReturnType<typeof readReview>>;

export const ReviewContext = createContext<Review | undefined>(undefined);

export function useReview(sessionId: string | undefined) {
  return useLiveRead(useMemo(() => (sessionId ? () => readReview(sessionId) : undefined), [sessionId])).data;
}
