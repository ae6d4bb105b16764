export const PROVIDER_EXAMPLE = `[providers.local]
kind = "openai"
base_url = "http://127.0.0.1:11434/v1"`;

export function widgetExample(url: string, handle: string, key: string | undefined) {
  const line = `<script src="${url}/widget.js" data-agent="${handle}"></script>`;
  return key ? `${line}\n<script>document.querySelector("gql-chat").token = () => "${key}";</script>` : line;
}

const headersOf = (key: string | undefined) => (key ? `, headers: { Authorization: "Bearer ${key}" }` : "");

/**
 * Code that gets a reply from an agent, for each kind of client. It is the README's, with this server's `url`, and
 * with `key` where the server asks for one.
 */
export const clientExamples = (url: string, handle: string, key: string | undefined) => [
  {
    name: "React",
    language: "typescript",
    install: `npm install ${url}/client.tgz`,
    code: `import { createChatClient } from "gql-server-client";
import { useSession } from "gql-server-client/react";

const client = createChatClient({ url: "${url}"${key ? `, token: "${key}"` : ""} });

export default function App() {
  const chat = useSession(client);
  const error = chat.error ?? chat.runs.at(-1)?.error;
  return (
    <form onSubmit={(event) => { event.preventDefault(); chat.sendDraft(); }}>
      {chat.messages.map(({ id, role, content }) => <p key={id}><b>{role}</b> {content}</p>)}
      {chat.interrupts.map(({ id, kind, toolCall }) => kind === "APPROVAL" && (
        <button key={id} type="button" onClick={() => chat.resolve(id, { approved: true })}>Allow {toolCall?.name}</button>
      ))}
      {error && <div role="alert">{error.message}</div>}
      <input aria-label="Message" value={chat.draft} onChange={(event) => chat.setDraft(event.target.value)} />
      <button>Send</button>
      {chat.activeRun && <button type="button" onClick={chat.stop}>Stop</button>}
    </form>
  );
}`,
  },
  {
    name: "AI SDK",
    language: "typescript",
    install: "npm install ai @ai-sdk/react",
    code: `import { useChat } from "@ai-sdk/react";
import { DefaultChatTransport } from "ai";

const transport = new DefaultChatTransport({ api: "${url}/chat/${handle}"${headersOf(key)} });

export default function App() {
  const { messages, sendMessage } = useChat({ transport });
  return (
    <main>
      {messages.map(({ id, parts }) => <p key={id}>{parts.map((part) => part.type === "text" && part.text)}</p>)}
      <button onClick={() => sendMessage({ text: "Hello!" })}>Say hello</button>
    </main>
  );
}`,
  },
  {
    name: "AG-UI",
    language: "javascript",
    install: "npm install @ag-ui/client",
    code: `import { HttpAgent } from "@ag-ui/client";

const agent = new HttpAgent({ url: "${url}/agui/${handle}"${headersOf(key)} });
agent.addMessage({ id: "first", role: "user", content: "Hello!" });
console.log((await agent.runAgent()).newMessages.at(-1).content);`,
  },
  {
    name: "OpenAI’s SDK",
    language: "python",
    install: "pip install openai",
    code: `from openai import OpenAI

client = OpenAI(base_url="${url}/v1", api_key="${key ?? "none"}")
reply = client.chat.completions.create(model="${handle}", messages=[{"role": "user", "content": "Hello!"}])
print(reply.choices[0].message.content)`,
  },
  {
    name: "GraphQL",
    language: "graphql",
    code: `${key ? `# Send the header Authorization: Bearer ${key}\n` : ""}mutation {
  enqueueMessage(input: { content: "Hello!" }) {
    session { id }
  }
}`,
  },
];
