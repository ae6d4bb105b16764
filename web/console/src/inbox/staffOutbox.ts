import { makeVar } from "@apollo/client";

import { client } from "@/api/client";
import { errorMessage, isOutcomeUnknown } from "@/api/errors";
import { StaffReplyDocument } from "@/api/generated";
import { upload } from "@/api/upload";
import { randomId } from "@/ui/useEditor";

interface StaffReply {
  sessionId: string;
  owner: string;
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

/** The reply whose answer never came. Sent again, it keeps its id and its uploads, so it can't be stored twice. */
let unconfirmed: { reply: StaffReply; id: string; fileIds: string[] } | undefined;

const isRepeat = (earlier: StaffReply, { sessionId, content, files }: StaffReply) =>
  earlier.sessionId === sessionId &&
  earlier.content === content &&
  earlier.files.length === files.length &&
  earlier.files.every((file, index) => file === files[index]);

async function deliver(reply: StaffReply) {
  const { sessionId, owner, content, files } = reply;
  const earlier = unconfirmed && isRepeat(unconfirmed.reply, reply) ? unconfirmed : undefined;
  const { id, fileIds } = earlier ?? { id: randomId(), fileIds: [] as string[] };
  for (const file of files.slice(fileIds.length)) {
    try {
      // A message's files must belong to its session's owner.
      fileIds.push(await upload(file, owner));
    } catch (error) {
      throw new Error(`${file.name}: ${errorMessage(error)}`, { cause: error });
    }
  }
  try {
    await client.mutate({ mutation: StaffReplyDocument, variables: { id, sessionId, content, fileIds } });
    if (earlier) unconfirmed = undefined;
  } catch (error) {
    if (isOutcomeUnknown(error)) unconfirmed = { reply, id, fileIds };
    throw error;
  }
}
