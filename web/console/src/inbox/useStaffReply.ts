import { useMutation } from "@apollo/client/react";
import type { Chat } from "gql-server-client/react";

import { chatClient } from "@/api/chatClient";
import { errorMessage } from "@/api/errors";
import { SessionOwnerDocument, StaffReplyDocument } from "@/api/generated";
import { readFresh } from "@/api/live";
import { upload } from "@/api/upload";
import { useIsAdmin } from "@/shell/viewer";

/** A message's files must belong to its session's owner. */
async function uploadFor(sessionId: string, files: File[]) {
  const owner = (await readFresh(SessionOwnerDocument, { id: sessionId })).session?.owner;
  const ids = [];
  for (const file of files) {
    try {
      ids.push(await upload(file, owner));
    } catch (error) {
      throw new Error(`${file.name}: ${errorMessage(error)}`, { cause: error });
    }
  }
  return ids;
}

/** What sends the draft as the staff's answer. It is undefined unless an admin looks at a session that is taken over. */
export function useStaffReply({ session, draft, draftFiles, setDraft, setDraftFiles }: Chat) {
  const [reply] = useMutation(StaffReplyDocument);
  if (!useIsAdmin() || !session?.takenOver) return undefined;
  return async () => {
    setDraft("");
    setDraftFiles([]);
    try {
      const fileIds = draftFiles.length > 0 ? await uploadFor(session.id, draftFiles) : undefined;
      await reply({ variables: { sessionId: session.id, content: draft, fileIds } });
    } catch (error) {
      const since = chatClient.session(session.id).getState();
      setDraft([draft, since.draft].filter(Boolean).join("\n\n"));
      setDraftFiles([...draftFiles, ...since.draftFiles]);
      throw error;
    }
  };
}
