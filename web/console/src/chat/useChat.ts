import type { Message, SessionState, SessionStore } from "gql-server-client";
import { createContext, use } from "react";

/** What rows need of the open chat. It leaves out `messages`, so that a token renders only its own row again. */
export interface ChatScope extends Pick<SessionState, "runs" | "activeRun" | "subagentMessages"> {
  store: SessionStore;
  takenOver: boolean;
  /** Whether the viewer is the session's owner, and not a member of staff who looks in. */
  isOwn: boolean;
  /** Whether only staff can answer what the session waits for. */
  forStaff: boolean;
  /** For a customer, the sequence of the last reply from staff that is loaded. */
  fixedThrough: number | undefined;
}

export const ChatContext = createContext<ChatScope | null>(null);

export function useChat() {
  const chat = use(ChatContext);
  if (!chat) throw new Error("useChat needs a ChatContext");
  return chat;
}

/** Whether replacing the message would take a reply from staff out of the transcript, which only an admin may do. */
export function useIsFixed({ sequence }: Message) {
  const { fixedThrough } = useChat();
  return fixedThrough !== undefined && sequence !== null && sequence <= fixedThrough;
}
