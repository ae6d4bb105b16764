import type { SessionStore } from "gql-server-client";
import { useEffect, useEffectEvent, useMemo } from "react";

import { useLiveRead } from "@/api/live";

/**
 * The branch of a message that is not in the transcript, as it would be if it were selected. A queued message and a
 * subagent's have none. `onSelected` is called if the message joins the transcript.
 */
export function useBranch(store: SessionStore, messageId: string | undefined, onSelected: () => void) {
  const read = useMemo(() => (messageId ? () => store.readBranch(messageId) : undefined), [store, messageId]);
  const { data, loading } = useLiveRead(read);
  const branch = loading ? undefined : data;
  const isSelected = branch?.some(({ id, inTranscript }) => id === messageId && inTranscript);
  const report = useEffectEvent(onSelected);
  useEffect(() => {
    if (isSelected) report();
  }, [isSelected]);
  const messages = useMemo(() => (branch ?? []).map((message) => ({ ...message, inTranscript: true })), [branch]);
  return { messages, isLoading: loading };
}
