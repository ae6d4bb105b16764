import { useMutation } from "@apollo/client/react";
import type { SessionActions, SessionState } from "gql-server-client";

import { chatClient } from "@/api/chatClient";
import { StaffReplyDocument } from "@/api/generated";
import { useIsAdmin } from "@/shell/viewer";

/** What sends the draft as the staff's answer. It is undefined unless an admin looks at a session that is taken over. */
export function useStaffReply({ session, draft, setDraft }: SessionState & Pick<SessionActions, "setDraft">) {
  const [reply] = useMutation(StaffReplyDocument);
  if (!useIsAdmin() || !session?.takenOver) return undefined;
  return async () => {
    setDraft("");
    try {
      await reply({ variables: { sessionId: session.id, content: draft } });
    } catch (error) {
      const typedSince = chatClient.session(session.id).getState().draft;
      setDraft([draft, typedSince].filter(Boolean).join("\n\n"));
      throw error;
    }
  };
}
