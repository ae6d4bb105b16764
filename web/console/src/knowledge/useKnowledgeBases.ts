import { useQuery } from "@apollo/client/react";

import { KnowledgeBasesDocument } from "@/api/generated";
import { useEveryPage } from "@/api/paging";

export function useKnowledgeBases() {
  const { data, error, fetchMore } = useQuery(KnowledgeBasesDocument, { fetchPolicy: "cache-and-network" });
  useEveryPage(data?.knowledgeBases.pageInfo, fetchMore);
  return { knowledgeBases: data?.knowledgeBases.nodes, error };
}
