import { ChatElement } from "./element";

const TAG = "gql-chat";

if (!customElements.get(TAG)) customElements.define(TAG, ChatElement);

// A script tag with `data-agent` adds a chat by itself. Each `data-` attribute becomes the element's attribute.
const script = document.currentScript;
if (script?.hasAttribute("data-agent")) {
  const chat = document.createElement(TAG);
  for (const { name, value } of script.attributes)
    if (name.startsWith("data-")) chat.setAttribute(name.slice(5), value);
  if (script.closest("body")) script.after(chat);
  else if (document.body) document.body.append(chat);
  else document.addEventListener("DOMContentLoaded", () => document.body.append(chat));
}
