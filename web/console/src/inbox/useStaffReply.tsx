import { useReactiveVar } from "@apollo/client/react";
import type { SessionState } from "gql-server-client";
import { useEffect } from "react";

import type { ChatScope } from "@/chat/useChat";
import { useSubject } from "@/shell/viewer";
import { openDialog } from "@/ui/Dialogs";
import { askBeforeUnloadDuring, useKept } from "@/ui/kept";
import { showError } from "@/ui/toast";

import { outbox, sendInTurn } from "./staffOutbox";
import { TakeOverDialog } from "./TakeOverDialog";

/**
 * In someone else's session, all that is typed is a reply from staff. In an admin's own, that holds from a takeover
 * until they choose to write as the user again, so a hand-back never changes whose words a draft is.
 */
export function useStaffReply({ id = "", session }: SessionState, { store, role, isUser, customer }: ChatScope) {
  const subject = useSubject();
  const isTakenOver = role !== "USER" && Boolean(session?.takenOver);
  const [wasTakenOver = false, setWasTakenOver] = useKept<true>(`staff reply:${id}`);
  useEffect(() => {
    if (isTakenOver && isUser) setWasTakenOver(true);
  }, [isTakenOver, isUser, setWasTakenOver]);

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
    isOn: !isUser || isTakenOver || wasTakenOver,
    turnOff: isUser && !isTakenOver ? () => setWasTakenOver(undefined) : undefined,
    signature: `You write ${customer && `to ${customer} `}as staff${subject && ` (${subject})`}`,
    sendingCount: useReactiveVar(outbox).filter(({ sessionId }) => sessionId === id).length,
    send,
  };
}
