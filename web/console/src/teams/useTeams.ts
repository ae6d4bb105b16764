import { useQuery } from "@apollo/client/react";

import { TeamsDocument } from "@/api/generated";
import { useEveryPage } from "@/api/paging";

export function useTeams() {
  const { data, error, fetchMore } = useQuery(TeamsDocument, { fetchPolicy: "cache-and-network" });
  useEveryPage(data?.teams.pageInfo, fetchMore);
  return { teams: data?.teams.nodes, error };
}
