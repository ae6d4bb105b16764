import type { Message } from "gql-server-client";

export function SendingMessage({ message }: { message: Message }) {
  return (
    <article className="message sending" data-role="USER" aria-label="You">
      <p className="bubble">{message.content || "Sending files…"}</p>
    </article>
  );
}
