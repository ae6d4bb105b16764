import { createContext, use, useEffect, useMemo, useReducer } from "react";

import { client } from "@/api/client";
import { OlderMessagesDocument, SendMessageDocument, SubagentMessagesDocument } from "@/api/generated";
import { isUnfinished } from "@/runs/lifecycle";
import { idsOf } from "@/ui/options";

import { follow } from "./follow";
import { storeMessage } from "./messageCache";
import { type ChatAction, initialState, reduce } from "./state";

function actionsFor(sessionId: string, dispatch: (action: ChatAction) => void) {
  return {
    async send(id: string, content: string) {
      dispatch({ type: "sending", id, content });
      try {
        await client.mutate({ mutation: SendMessageDocument, variables: { input: { id, sessionId, content } } });
      } catch (error) {
        dispatch({ type: "unsent", id });
        throw error;
      }
    },
    async readOlder(before: string) {
      const variables = { id: sessionId, before };
      const { data } = await client.query({ query: OlderMessagesDocument, variables, fetchPolicy: "no-cache" });
      const page = data?.session?.messages;
      page?.nodes.forEach(storeMessage);
      return page && { show: () => dispatch({ type: "older", before, page }) };
    },
    async loadSubrun(id: string) {
      const variables = { id };
      const { data } = await client.query({ query: SubagentMessagesDocument, variables, fetchPolicy: "no-cache" });
      const messages = data?.run?.messages.nodes ?? [];
      messages.forEach(storeMessage);
      dispatch({ type: "subrun", runId: id, messageIds: idsOf(messages) });
    },
  };
}

export function useLiveChat(sessionId: string) {
  const [state, dispatch] = useReducer(reduce, initialState);
  useEffect(() => follow(sessionId, dispatch), [sessionId]);
  const actions = useMemo(() => actionsFor(sessionId, dispatch), [sessionId]);
  return useMemo(() => {
    const unfinished = state.runs.filter(isUnfinished);
    const activeRun = unfinished.find((run) => run.startedAt) ?? unfinished[0];
    return { sessionId, ...state, activeRun, actions };
  }, [sessionId, state, actions]);
}

export const ChatContext = createContext<ReturnType<typeof useLiveChat> | null>(null);

export function useChat() {
  const chat = use(ChatContext);
  if (!chat) throw new Error("useChat needs a ChatContext");
  return chat;
}
