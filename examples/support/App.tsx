// The customer's page. Here the token comes after # in the address; a real page asks its own backend for one.
import { createChatClient } from "gql-server-client";
import { useSession } from "gql-server-client/react";

const client = createChatClient({ url: "http://127.0.0.1:8000", token: location.hash.slice(1) });

export default function App() {
  const chat = useSession(client);
  const error = chat.error ?? chat.runs.at(-1)?.error;
  return (
    <form onSubmit={(event) => { event.preventDefault(); chat.sendDraft(); }}>
      {chat.messages.map(({ id, role, agent, content, feedback }) => (
        <p key={id}>
          <b>{role === "USER" ? "You" : (agent?.name ?? "Staff")}</b> {content}{" "}
          {role === "ASSISTANT" && !feedback && (
            <button type="button" onClick={() => chat.rate(id, "DOWN")}>Not helpful</button>
          )}
        </p>
      ))}
      {chat.interrupts.length > 0 && <div role="status">Our staff are looking at your refund.</div>}
      {chat.session?.takenOver && <div role="status">You are talking to a person.</div>}
      {error && <div role="alert">{error.message}</div>}
      <input aria-label="Message" value={chat.draft} onChange={(event) => chat.setDraft(event.target.value)} />
      <button>Send</button>
    </form>
  );
}
