import type { SessionState, SessionStore } from "gql-server-client";
import { createContext, use } from "react";

/** What rows need of the open chat. It leaves out `messages`, so that a token renders only its own row again. */
export interface ChatScope extends Pick<SessionState, "runs" | "activeRun" | "subagentMessages"> {
  store: SessionStore;
  takenOver: boolean;
  /** Whether only staff can answer what the session waits for. */
  forStaff: boolean;
}

export const ChatContext = createContext<ChatScope | null>(null);

export function useChat() {
  const chat = use(ChatContext);
  if (!chat) throw new Error("useChat needs a ChatContext");
  return chat;
}
