import { useReactiveVar } from "@apollo/client/react";
import type { SessionStore } from "gql-server-client";
import type { Chat } from "gql-server-client/react";
import { useEffect } from "react";

import { useIsStaff, useServesCustomers } from "@/shell/viewer";
import { useKept } from "@/ui/kept";

import { HANDED_BACK, outbox, sendInTurn } from "./staffOutbox";

/** Answers from staff in a session that is taken over. A draft that began as one stays one after a hand-back. */
export function useStaffReply(sessionId: string, store: SessionStore, { session, status, draft, draftFiles }: Chat) {
  const isStaff = useIsStaff();
  const canReply = useServesCustomers() && Boolean(session?.takenOver);
  const [beganAsReply = false, setBeganAsReply] = useKept<true>(`staff reply:${sessionId}`);
  const isEmpty = !draft && draftFiles.length === 0;
  useEffect(() => {
    if (status !== "ready") return;
    // After a reload, the composer has put the kept draft into the store since this render.
    const now = store.getState();
    if (!now.draft && now.draftFiles.length === 0) setBeganAsReply(undefined);
    else if (canReply) setBeganAsReply(true);
  }, [store, status, isEmpty, canReply, setBeganAsReply]);

  async function send() {
    if (!canReply) throw new Error(beganAsReply ? HANDED_BACK : "Take over to answer. Your text stays in the box.");
    store.setDraft("");
    store.setDraftFiles([]);
    await sendInTurn({ sessionId, content: draft, files: draftFiles }, (unsent) => {
      const since = store.getState();
      store.setDraft([...unsent.map(({ content }) => content), since.draft].filter(Boolean).join("\n\n"));
      store.setDraftFiles([...unsent.flatMap(({ files }) => files), ...since.draftFiles]);
      setBeganAsReply(true);
    });
  }

  const sending = useReactiveVar(outbox).filter((reply) => reply.sessionId === sessionId);
  return { ownsDraft: isStaff || canReply || beganAsReply, sendingCount: sending.length, send };
}
