import type { FieldPolicy, Reference } from "@apollo/client";
import { useEffect } from "react";

import { showError } from "@/ui/toast";

import type { NextPageFragment } from "./generated";

/** Keeps a connection's pages as one list, in which no object stands twice. */
export function pagedNodes(): FieldPolicy<{ nodes: Reference[] }> {
  return {
    keyArgs: false,
    merge(existing, incoming, { args }) {
      if (!existing || !args?.after) return incoming;
      const held = new Set(existing.nodes.map((node) => node.__ref));
      return { ...incoming, nodes: [...existing.nodes, ...incoming.nodes.filter((node) => !held.has(node.__ref))] };
    },
  };
}

/** Reads on to a connection's end, for lists that a picker needs whole. */
export function useEveryPage(
  pageInfo: NextPageFragment | undefined,
  fetchMore: (options: { variables: { after: string } }) => Promise<unknown>,
) {
  const after = pageInfo?.hasNextPage ? pageInfo.endCursor : null;
  useEffect(() => {
    if (after) fetchMore({ variables: { after } }).catch(showError);
  }, [after, fetchMore]);
}
