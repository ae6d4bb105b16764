import { useMemo, useState } from "react";

import { MessageSearchDocument, type SessionStatus } from "@/api/generated";
import { readFresh, useLiveRead } from "@/api/live";
import { firstPages } from "@/api/paging";

/** The messages that have these words, the newest first. `loadMore` is set while there are more. */
export function useMessageSearch(search: string | undefined, sessionStatus: SessionStatus | undefined) {
  const [extent, setExtent] = useState({ search, pages: 1 });
  const pages = extent.search === search ? extent.pages : 1;
  const read = useMemo(() => {
    if (!search) return undefined;
    return async () => {
      const { nodes, pageInfo } = await firstPages(pages, async (before) => {
        const { messages } = await readFresh(MessageSearchDocument, { search, sessionStatus, before });
        const { hasPreviousPage: hasNextPage, startCursor: endCursor } = messages.pageInfo;
        return { nodes: messages.nodes.toReversed(), pageInfo: { hasNextPage, endCursor } };
      });
      return { search, sessionStatus, nodes, hasMore: pageInfo.hasNextPage };
    };
  }, [search, sessionStatus, pages]);
  const { data, loading, error } = useLiveRead(read);
  const found = data?.search === search && data?.sessionStatus === sessionStatus ? data : undefined;
  return {
    hits: found?.nodes ?? [],
    loading,
    error: found ? undefined : error,
    loadMore: found?.hasMore ? () => setExtent({ search, pages: pages + 1 }) : undefined,
  };
}
