import { AgentsDocument } from "@/api/generated";
import { readFresh, useLiveRead } from "@/api/live";
import { firstPages } from "@/api/paging";

const readAll = () => firstPages(Infinity, async (after) => (await readFresh(AgentsDocument, { after })).agents);

export function useAgents() {
  const { data, error } = useLiveRead(readAll);
  return { agents: data?.nodes, error };
}
