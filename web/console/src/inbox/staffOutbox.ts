import { makeVar } from "@apollo/client";

import { client } from "@/api/client";
import { errorMessage } from "@/api/errors";
import { StaffReplyDocument, TakeoverStateDocument } from "@/api/generated";
import { readFresh } from "@/api/live";
import { upload } from "@/api/upload";

export const HANDED_BACK =
  "This session was handed back, so your answer was not sent. Take over again to send it, or clear it.";

interface StaffReply {
  sessionId: string;
  content: string;
  files: File[];
}

/** The replies that are on their way, in the order written. */
export const outbox = makeVar<StaffReply[]>([]);

const waitingIn = (id: string) => outbox().filter(({ sessionId }) => sessionId === id);

/** Sends a session's replies one at a time. When one fails, `giveBack` gets it and all that wait behind it. */
export async function sendInTurn(reply: StaffReply, giveBack: (unsent: StaffReply[]) => void) {
  const { sessionId } = reply;
  outbox([...outbox(), reply]);
  // The call that is sending the earlier ones will come to this one.
  if (waitingIn(sessionId).length > 1) return;
  try {
    for (let next; (next = waitingIn(sessionId)[0]);) {
      await deliver(next);
      outbox(outbox().toSpliced(outbox().indexOf(next), 1));
    }
  } catch (error) {
    giveBack(waitingIn(sessionId));
    outbox(outbox().filter((other) => other.sessionId !== sessionId));
    throw error;
  }
}

async function deliver({ sessionId, content, files }: StaffReply) {
  const { owner } = await requireTakenOver(sessionId);
  const fileIds = [];
  for (const file of files) {
    try {
      // A message's files must belong to its session's owner.
      fileIds.push(await upload(file, owner));
    } catch (error) {
      throw new Error(`${file.name}: ${errorMessage(error)}`, { cause: error });
    }
  }
  if (files.length > 0) await requireTakenOver(sessionId);
  await client.mutate({ mutation: StaffReplyDocument, variables: { sessionId, content, fileIds } });
}

/** After a hand-back, the server would store the reply as an agent's. */
async function requireTakenOver(id: string) {
  const { session } = await readFresh(TakeoverStateDocument, { id });
  if (!session) throw new Error("This session has been deleted.");
  if (!session.takenOver) throw new Error(HANDED_BACK);
  return session;
}
