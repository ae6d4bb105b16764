// `useChat` with its default transport, in a rendered component.
import "./page.mjs";
import { useChat } from "@ai-sdk/react";
import * as ai from "ai";
import { createElement } from "react";
import { createRoot } from "react-dom/client";
import { report, serve } from "./remote.mjs";

let chat, root;

function Chat(options) {
  chat = useChat(options);
  report("view", { messages: chat.messages, status: chat.status, error: chat.error?.message ?? null });
  return null;
}

serve({
  /** Opens the chat as a new page does: it loads the stored messages, and then resumes. */
  async open(api, id, { token, tools, resume } = {}) {
    await chat?.stop();
    root?.unmount();
    const headers = token ? { authorization: `Bearer ${token}` } : {};
    const messages = await (await fetch(`${api}/${encodeURIComponent(id)}`, { headers })).json();
    if (messages.length) await ai.validateUIMessages({ messages });
    root = createRoot(document.createElement("div"));
    chat = undefined;
    root.render(
      createElement(Chat, {
        id,
        messages,
        resume,
        transport: new ai.DefaultChatTransport({ api, headers, body: { tools } }),
        sendAutomaticallyWhen: (state) =>
          ai.lastAssistantMessageIsCompleteWithApprovalResponses(state) ||
          ai.lastAssistantMessageIsCompleteWithToolCalls(state),
        onToolCall: ({ toolCall }) => void report("toolCall", toolCall),
        onData: (part) => report("data", part),
      }),
    );
    while (!chat) await new Promise(setImmediate);
    return messages;
  },
  act: (method, argument) => chat[method](argument ?? undefined),
});
