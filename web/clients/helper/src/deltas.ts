/** The fields of a `MessageDelta`. */
export interface Delta {
  readonly revision: number;
  readonly partId: string;
  readonly text: string;
}

export interface StreamedPart {
  readonly __typename: string;
  readonly id: string;
  readonly text?: string | undefined;
  readonly output?: string | undefined;
}

export interface StreamedMessage {
  readonly revision: number;
  readonly parts: readonly StreamedPart[];
  readonly content?: string | undefined;
}

/**
 * The message with the delta appended to its part, and to `content` if that was selected.
 *
 * Returns the same object when the delta is not the next revision: either the message has it already, or an
 * earlier one is missing, which the `MessageChanged` that ends the stream repairs.
 */
export function applyDelta<Message extends StreamedMessage>(message: Message, delta: Delta): Message {
  const index = message.parts.findIndex((part) => part.id === delta.partId);
  const target = message.parts[index];
  if (!target || delta.revision !== message.revision + 1) return message;

  const field = target.__typename === "CommandPart" ? "output" : "text";
  const held = target[field];
  const grown = held === undefined ? target : { ...target, [field]: held + delta.text };
  const next = {
    ...message,
    revision: delta.revision,
    parts: message.parts.map((part) => (part === target ? grown : part)),
  };
  if (message.content === undefined || target.__typename !== "TextPart") return next;

  // `content` joins the text parts, and the one that grows need not be the last.
  const later = message.parts.slice(index + 1).filter((part) => part.__typename === "TextPart");
  const end = message.content.length - later.reduce((length, part) => length + (part.text?.length ?? 0), 0);
  return { ...next, content: message.content.slice(0, end) + delta.text + message.content.slice(end) };
}
