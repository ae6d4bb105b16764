import { applyDelta, type Delta } from "gql-server-client";

import { client } from "@/api/client";
import { type ChatMessageFragment, ChatMessageFragmentDoc, CurrentMessageDocument } from "@/api/generated";

export const messageFragment = (id: string) => ({
  fragment: ChatMessageFragmentDoc,
  fragmentName: "ChatMessage",
  from: { __typename: "Message" as const, id },
});

const storedIds = new Set<string>();

/** Frees a chat's messages, so that memory doesn't grow with each session that is opened. */
export function forgetMessages() {
  for (const id of storedIds)
    client.cache.evict({ id: client.cache.identify(messageFragment(id).from), broadcast: false });
  storedIds.clear();
  client.cache.gc();
}

/** A read can be overtaken by the stream, so a message never goes back to an earlier revision. */
export function storeMessage(message: ChatMessageFragment) {
  storedIds.add(message.id);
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
