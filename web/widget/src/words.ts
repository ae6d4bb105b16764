import type { ChatError } from "gql-server-client";
import { createContext } from "preact";
import { useContext } from "preact/hooks";

import { complain } from "./hooks";

/** Every text of the widget. `{name}` stands for a file, a tool, a tool server or a number. */
const ENGLISH = {
  /** In place of the agent's name. */
  title: "",
  assistant: "Assistant",
  greeting: "Hello! How can I help?",
  open: "Open chat",
  openUnread: "Open chat, which has a new reply",
  close: "Close chat",
  conversation: "Conversation",
  newConversation: "New conversation",
  confirmNew: "Leave this conversation and start another?",
  startNew: "Start another",
  cancel: "Cancel",
  earlier: "Show earlier messages",
  loading: "Loading…",
  you: "You",
  message: "Message",
  placeholder: "Write a message…",
  send: "Send",
  stop: "Stop",
  attach: "Attach files",
  removeFile: "Remove {name}",
  sending: "Sending…",
  queued: "Waiting for its turn",
  working: "Working…",
  /** By the name of a tool or a tool server, what customers should read in its place. */
  tools: {} as Record<string, string>,
  toolFailed: "Failed",
  toolDenied: "Not allowed",
  toolStopped: "Stopped",
  cancelCall: "Cancel {name}",
  sources: "Sources",
  source: "Source {name}",
  page: "Page {name}",
  image: "Image",
  helpful: "Helpful",
  unhelpful: "Not helpful",
  comment: "What went wrong?",
  thanks: "Thank you for telling us.",
  approval: "Allow this?",
  approve: "Allow",
  deny: "Don’t allow",
  question: "A question for you",
  serverQuestion: "{name} has a question",
  answer: "Answer",
  yourAnswer: "Your answer",
  jsonAnswer: "Answer in JSON of this schema",
  skip: "Skip",
  decline: "Decline",
  continue: "Continue",
  yes: "Yes",
  no: "No",
  signInTo: "Sign in to {name}",
  signInWhy: "The assistant needs your account there to go on.",
  signInElsewhere: "The assistant goes on once your account there is connected.",
  signIn: "Sign in",
  signedIn: "You are signed in to {name}. You can close this tab.",
  staff: "Support team",
  needsStaff: "We have asked a person to join. You can keep writing.",
  takenOver: "You are talking with a person.",
  staffApproval: "Waiting for our team’s approval.",
  stopped: "This reply was stopped.",
  cut: "This reply reached its length limit.",
  retry: "Try again",
  retrying: "This is taking longer than usual…",
  reconnecting: "Reconnecting…",
  offline: "The chat can’t be reached. Check your connection and try again.",
  busy: "The assistant is not available at the moment. Try again later.",
  overBudget: "The usage limit has been reached. Try again later.",
  tooLong: "The message is too long for the assistant.",
  failed: "The assistant could not answer.",
  signedOut: "Please sign in to chat.",
  notSetUp: "This chat is not set up yet.",
  error: "Something went wrong. Please try again.",
};

export type Words = typeof ENGLISH;

export const WordsContext = createContext(ENGLISH);
export const useWords = () => useContext(WordsContext);

export const fill = (text: string, name: string | number) => text.replaceAll("{name}", () => String(name));

/** Takes the page's replacements, as an object or as JSON. */
export function wordsWith(given: unknown): Words {
  try {
    const own = Object(typeof given === "string" ? JSON.parse(given) : given) as Record<string, unknown>;
    const fitting = Object.entries(own).filter(([key, value]) => {
      const fits = value !== null && typeof value === typeof ENGLISH[key as keyof Words];
      if (!fits)
        complain(`\`words.${key}\` is unknown, or of the wrong type. There are: ${Object.keys(ENGLISH).join(", ")}.`);
      return fits;
    });
    return { ...ENGLISH, ...Object.fromEntries(fitting) };
  } catch (error) {
    complain(`\`words\` is not JSON. ${String(error)}`);
    return ENGLISH;
  }
}

/** Such as “Look up order” for `look_up_order`. */
export const readable = (name: string) => name.replace(/[_-]+/g, " ").replace(/^./, (first) => first.toUpperCase());

export const toolLabel = ({ tools }: Words, name: string) =>
  (Object.hasOwn(tools, name) && tools[name]) || readable(name);

const BY_CODE: Partial<Record<string, Exclude<keyof Words, "tools">>> = {
  NETWORK: "offline",
  UNAVAILABLE: "busy",
  RATE_LIMITED: "busy",
  PROVIDER_STALLED: "busy",
  PROVIDER_UNAVAILABLE: "busy",
  BUDGET_EXCEEDED: "overBudget",
  CONTEXT_OVERFLOW: "tooLong",
  UNAUTHENTICATED: "signedOut",
  SIGNED_OUT: "signedOut",
  NOT_SET_UP: "notSetUp",
};

export const runErrorText = (words: Words, code = "") => words[BY_CODE[code] ?? "failed"];

/** Where the server refuses what was sent, its own message names the cause. */
export const errorText = (words: Words, { code, message }: ChatError) =>
  code === "INTERNAL" ? words.error : BY_CODE[code] ? words[BY_CODE[code]] : message;
