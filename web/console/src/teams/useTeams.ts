import { TeamsDocument } from "@/api/generated";
import { readFresh, useLiveRead } from "@/api/live";
import { firstPages } from "@/api/paging";

const readAll = () => firstPages(Infinity, async (after) => (await readFresh(TeamsDocument, { after })).teams);

export function useTeams() {
  const { data, error } = useLiveRead(readAll);
  return { teams: data?.nodes, error };
}
