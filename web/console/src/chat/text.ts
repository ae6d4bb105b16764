import type { Message } from "gql-server-client";

export function textOf(message: Message) {
  return message.parts.flatMap((part) => (part.__typename === "TextPart" ? [part.text] : [])).join("\n\n");
}
