import { useQuery } from "@apollo/client/react";

import { AgentsDocument } from "@/api/generated";
import { useEveryPage } from "@/api/paging";

export function useAgents() {
  const { data, error, fetchMore } = useQuery(AgentsDocument, { fetchPolicy: "cache-and-network" });
  useEveryPage(data?.agents.pageInfo, fetchMore);
  return { agents: data?.agents.nodes, error };
}
