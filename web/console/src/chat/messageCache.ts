import { applyDelta, type Delta } from "gql-server-client";

import { client } from "@/api/client";
import { type ChatMessageFragment, ChatMessageFragmentDoc, CurrentMessageDocument } from "@/api/generated";

export const messageFragment = (id: string) => ({
  fragment: ChatMessageFragmentDoc,
  fragmentName: "ChatMessage",
  from: { __typename: "Message" as const, id },
});

/** A read can be overtaken by the stream, so a message never goes back to an earlier revision. */
export function storeMessage(message: ChatMessageFragment) {
  const options = messageFragment(message.id);
  const held = client.readFragment(options);
  if (!held || held.revision <= message.revision) client.writeFragment({ ...options, data: message });
}

export async function storeDelta(delta: Delta & { messageId: string }) {
  const held = client.readFragment(messageFragment(delta.messageId));
  if (!held || held.revision >= delta.revision) return;
  const grown = applyDelta(held, delta);
  if (grown !== held) {
    storeMessage(grown);
    return;
  }
  // Deltas passed while this message was being read, as when a subagent's card is opened in mid-reply.
  const variables = { id: delta.messageId };
  const { data } = await client.query({ query: CurrentMessageDocument, variables, fetchPolicy: "no-cache" });
  if (data?.message) storeMessage(data.message);
}
