// The app's page. Here the token comes after # in the address; a real page asks its own backend for one.
import { createChatClient, type Interrupt, type Message, signInOf } from "gql-server-client";
import { type Chat, useFinishSignIn, useSession } from "gql-server-client/react";
import { useState } from "react";

if (location.hash) localStorage.token = location.hash.slice(1);
const client = createChatClient({ url: "http://127.0.0.1:8000", token: localStorage.token });

export default function App() {
  return location.pathname === "/signed-in" ? <SignedIn /> : <Copilot />;
}

// The CRM sends the browser back to this page.
function SignedIn() {
  const { status, error } = useFinishSignIn(client);
  return <p>{status === "done" ? "You are signed in, and can close this tab." : (error?.message ?? "Signing in…")}</p>;
}

function Copilot() {
  const chat = useSession(client);
  const [page, setPage] = useState("Deals");
  const { plan } = Object(chat.session?.state);
  const error = chat.error ?? chat.runs.at(-1)?.error;
  const removeStep = (index: number) =>
    chat.patchState([{ op: "remove", path: `/plan/${index}` }], chat.session?.stateVersion);
  return (
    <main>
      <select aria-label="Page" onChange={(event) => setPage(event.target.value)}>
        <option>Deals</option>
        <option>Reports</option>
      </select>
      <ol>
        {Array.isArray(plan) && plan.map((step, index) => (
          <li key={index}>{String(step)} <button onClick={() => removeStep(index)}>Done</button></li>
        ))}
      </ol>
      {chat.messages.map((message) => <Said key={message.id} message={message} chat={chat} />)}
      {chat.interrupts.map((interrupt) => <Prompt key={interrupt.id} interrupt={interrupt} chat={chat} />)}
      {error && <div role="alert">{error.message}</div>}
      <form action={() => void chat.sendDraft({ modelContext: { page } })}>
        <input aria-label="File" type="file" onChange={(event) => chat.setDraftFiles(event.target.files ?? [])} />
        <input aria-label="Message" value={chat.draft} onChange={(event) => chat.setDraft(event.target.value)} />
        <button>Send</button>
      </form>
    </main>
  );
}

function Said({ message: { role, content, parts, run }, chat }: { message: Message; chat: Chat }) {
  return (
    <p>
      <b>{role === "USER" ? "You" : "Copilot"}</b> {content}{" "}
      {parts.map((part) => (
        <span key={part.id}>
          {part.__typename === "FilePart" && part.file && <a href={client.fileUrl(part.file)}>{part.file.name}</a>}
          {part.__typename === "ToolCallPart" && part.status === "PENDING" && run && (
            <>
              <progress value={part.progress ?? undefined} /> {part.progressMessage}{" "}
              <button onClick={() => chat.cancel(run.id)}>Cancel</button>
            </>
          )}
        </span>
      ))}
    </p>
  );
}

// The CRM asks the user to sign in, or to fill in a form. All of its fields are text.
function Prompt({ interrupt, chat }: { interrupt: Interrupt; chat: Chat }) {
  const signIn = signInOf(interrupt);
  if (signIn) return signIn.url && <a href={signIn.url} target="_blank" rel="noreferrer">Sign in to the CRM</a>;
  const { question, fields } = interrupt.request as { question: string; fields: string[] };
  return (
    <form action={(form) => chat.resolve(interrupt.id, { response: Object.fromEntries(form) })}>
      {question} {fields.map((name) => <input key={name} name={name} aria-label={name} required />)}
      <button>Answer</button>
    </form>
  );
}
