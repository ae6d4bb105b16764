import { useQuery } from "@apollo/client/react";
import type { SessionState } from "gql-server-client";
import { useEffect, useEffectEvent } from "react";

import { SummaryDocument, type SummaryQuery } from "@/api/generated";
import { showError } from "@/ui/toast";

export type Summary = SummaryQuery["session"] | undefined;

/** No event announces a summary. It changes only in a run, or when messages go, so it is read again after those. */
export function useSummary({ id = "", status, activeRun, session, messages }: SessionState): Summary {
  const { data, refetch } = useQuery(SummaryDocument, { variables: { id }, fetchPolicy: "no-cache" });
  const read = useEffectEvent(() => data && refetch().catch(showError));
  const restsAt = status === "ready" && !activeRun && `${session?.messageCount} ${messages.at(-1)?.id}`;
  useEffect(() => {
    if (restsAt) void read();
  }, [restsAt]);
  return data?.session;
}
