import type { Message, SessionState, SessionStore } from "gql-server-client";
import { createContext, use, useMemo } from "react";

import type { CallerRole } from "@/api/generated";

/** What rows need of the open chat. It leaves out `messages`, so that a token renders only its own row again. */
export interface ChatScope extends Pick<SessionState, "runs" | "activeRun" | "subagentMessages"> {
  store: SessionStore;
  takenOver: boolean;
  role: CallerRole;
  /** Whether the viewer owns the session. Their ratings are then the owner's. */
  isOwn: boolean;
  /** Whether the viewer is the one whom the agents answer. Nobody else writes as the user, or rearranges the chat. */
  isUser: boolean;
  /** Who the user is, to someone who looks in. It is empty if nobody is named. */
  customer: string;
  /** Whether the viewer may decide the staff's approvals here. */
  approves: boolean;
  /** Whether only staff can answer what the session waits for. */
  forStaff: boolean;
  /** For a customer, the sequence of the last reply from staff that is loaded. */
  fixedThrough: number | undefined;
  /** The transcript, a branch that is not selected, or a customer's view of the transcript, which is only for reading. */
  showing: "transcript" | "branch" | "preview";
}

export const ChatContext = createContext<ChatScope | null>(null);

export function useChat() {
  const chat = use(ChatContext);
  if (!chat) throw new Error("useChat needs a ChatContext");
  return chat;
}

export function useChatScope(
  store: SessionStore,
  { session, messages, interrupts, runs, activeRun, subagentMessages }: SessionState,
  { role, subject, showing }: Pick<ChatScope, "role" | "showing"> & { subject: string },
): ChatScope {
  const takenOver = session?.takenOver ?? false;
  // A test chat has no owner, and any admin plays the user in it.
  const isOwn = session?.usesDrafts ? role === "ADMIN" : subject === session?.owner && role !== "STAFF";
  // A relay keeps its senders' sessions under its own name, which may also be an admin's.
  const sender = (role !== "USER" && messages.findLast((message) => message.sender)?.sender) || "";
  const isUser = isOwn && !sender;
  const customer = (isOwn ? sender : session?.owner || sender) || "";
  const approves = role === "ADMIN" || (role === "STAFF" && subject !== session?.owner);
  const forStaff = interrupts.length > 0 && interrupts.every((interrupt) => interrupt.forStaff);
  const lastStaffReply = messages.findLast(({ fromStaff, inTranscript }) => fromStaff && inTranscript);
  const fixedThrough = role === "ADMIN" ? undefined : (lastStaffReply?.sequence ?? undefined);
  const seat = useMemo(
    () => ({ store, takenOver, role, isOwn, isUser, customer, approves, forStaff, fixedThrough, showing }),
    [store, takenOver, role, isOwn, isUser, customer, approves, forStaff, fixedThrough, showing],
  );
  return useMemo(() => ({ ...seat, runs, activeRun, subagentMessages }), [seat, runs, activeRun, subagentMessages]);
}

/** Whether the viewer is offered what changes the user's chat, such as resending, regenerating and switching. */
export function useRearranges() {
  const { isUser, showing } = useChat();
  return isUser && showing === "transcript";
}

/** Whether replacing the message would take a reply from staff out of the transcript, which only an admin may do. */
export function useIsFixed({ sequence }: Message) {
  const { fixedThrough } = useChat();
  return fixedThrough !== undefined && sequence !== null && sequence <= fixedThrough;
}
