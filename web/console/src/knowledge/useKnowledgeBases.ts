import { KnowledgeBasesDocument } from "@/api/generated";
import { readFresh, useLiveRead } from "@/api/live";
import { firstPages } from "@/api/paging";

const readAll = () =>
  firstPages(Infinity, async (after) => (await readFresh(KnowledgeBasesDocument, { after })).knowledgeBases);

export function useKnowledgeBases() {
  const { data, error } = useLiveRead(readAll);
  return { knowledgeBases: data?.nodes, error };
}
