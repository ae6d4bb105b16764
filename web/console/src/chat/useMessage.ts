import { useFragment } from "@apollo/client/react";

import type { ChatMessageFragment } from "@/api/generated";

import { messageFragment } from "./messageCache";

export function useMessage(id: string) {
  const result = useFragment(messageFragment(id));
  return result.complete ? result.data : undefined;
}

export function textOf(message: ChatMessageFragment) {
  return message.parts.flatMap((part) => (part.__typename === "TextPart" ? [part.text] : [])).join("\n\n");
}
