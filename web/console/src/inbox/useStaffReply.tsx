import { useReactiveVar } from "@apollo/client/react";
import type { SessionState } from "gql-server-client";
import { useEffect } from "react";
import { useLocation } from "wouter";

import type { ChatScope } from "@/chat/useChat";
import { useSubject } from "@/shell/viewer";
import { openDialog } from "@/ui/Dialogs";
import { askBeforeUnloadDuring, useKept } from "@/ui/kept";
import { showError } from "@/ui/toast";

import { outbox, sendInTurn } from "./staffOutbox";
import { TakeOverDialog } from "./TakeOverDialog";

/**
 * In someone else's session, all that is typed is a reply from staff. An admin's own may be a customer's too, as when
 * authentication is off. So once it asks for staff or is taken over, the same holds until they choose otherwise, and
 * a hand-back never changes whose words a draft is.
 */
export function useStaffReply({ id = "", session }: SessionState, { store, role, isUser, customer }: ChatScope) {
  const subject = useSubject();
  const isTakenOver = role !== "USER" && Boolean(session?.takenOver);
  const [path] = useLocation();
  const [writesAs, setWritesAs] = useKept<"staff" | "user">(`writes as:${id}`);
  const isWanted = role !== "USER" && (Boolean(session?.needsStaff) || path.startsWith("/inbox"));
  const isOn = !isUser || isTakenOver || (writesAs ? writesAs === "staff" : isWanted);
  useEffect(() => {
    if (isOn && isUser) setWritesAs("staff");
  }, [isOn, isUser, setWritesAs]);

  async function sendDraft() {
    const { draft: content, draftFiles: files } = store.getState();
    store.setDraft("");
    store.setDraftFiles([]);
    await sendInTurn({ sessionId: id, owner: session?.owner ?? "", content, files }, (unsent) => {
      const since = store.getState();
      store.setDraft([...unsent.map((reply) => reply.content), since.draft].filter(Boolean).join("\n\n"));
      store.setDraftFiles([...unsent.flatMap((reply) => reply.files), ...since.draftFiles]);
    });
  }

  async function send() {
    if (isTakenOver) return sendDraft();
    const onTakenOver = () => void askBeforeUnloadDuring(sendDraft()).catch(showError);
    openDialog((close) => <TakeOverDialog {...{ id, customer, onTakenOver }} onClose={close} />);
  }

  return {
    isOn,
    turnOff: isUser && !isTakenOver ? () => setWritesAs("user") : undefined,
    signature: isOn
      ? `You write ${customer && `to ${customer} `}as staff${subject && ` (${subject})`}`
      : "You write as the user. Start with @handle to address an agent or a team",
    sendingCount: useReactiveVar(outbox).filter(({ sessionId }) => sessionId === id).length,
    send,
  };
}
