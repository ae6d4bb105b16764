import { skipToken, useQuery } from "@apollo/client/react";

import { MessageSearchDocument, type SessionStatus } from "@/api/generated";

/** The messages that have these words, the newest first. `loadMore` is set while there are more. */
export function useMessageSearch(search: string | undefined, sessionStatus: SessionStatus | undefined) {
  const { data, loading, error, fetchMore } = useQuery(
    MessageSearchDocument,
    search ? { variables: { search, sessionStatus }, fetchPolicy: "no-cache" } : skipToken,
  );
  const found = search ? data?.messages : undefined;
  const loadMore = () =>
    fetchMore({
      variables: { before: found?.pageInfo.startCursor },
      updateQuery: (held, { fetchMoreResult: { messages } }) => ({
        messages: { ...messages, nodes: [...messages.nodes, ...held.messages.nodes] },
      }),
    });
  return {
    hits: found?.nodes.toReversed() ?? [],
    loading,
    error,
    loadMore: found?.pageInfo.hasPreviousPage ? loadMore : undefined,
  };
}
