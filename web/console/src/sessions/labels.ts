/** Under which the text of the search box is kept. */
export const SEARCH_KEY = "sessions search";

export const titleOf = (session: { title: string | null }) => session.title ?? "Untitled session";

export function lastWords({ lastMessage }: { lastMessage: { content: string } | null }) {
  if (!lastMessage) return "No messages";
  // In one line, Markdown's marks are only noise.
  return excerpt(lastMessage.content).replace(/\*\*|^```\w*|`+|^#+ /gm, "") || "No text yet";
}

/** One line's worth of a text, from just before the search's first word if it has that. */
export function excerpt(text: string, search = "") {
  const [word = ""] = search.toLowerCase().split(/\s/);
  const start = Math.max(0, text.toLowerCase().indexOf(word) - 12);
  return (start > 0 ? "…" : "") + text.slice(start, start + 120);
}

export const messageHref = (sessionId: string, messageId: string) => `/sessions/${sessionId}/messages/${messageId}`;
