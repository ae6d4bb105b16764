import { ChatClient, fetchServerSentEvents } from "@tanstack/ai-client";
import { report, serve } from "./remote.mjs";

let client;

const show = () =>
  report("view", {
    messages: client?.getMessages() ?? [],
    interrupts: client?.getInterrupts() ?? [],
    loading: client?.getIsLoading(),
    error: client?.getError()?.message ?? null,
  });

serve({
  open(url, threadId) {
    client = new ChatClient({
      threadId,
      connection: fetchServerSentEvents(url, { cancelUrl: `${url}/cancel` }),
      onMessagesChange: show,
      onLoadingChange: show,
      onErrorChange: show,
      onInterruptStateChange: show,
    });
  },
  act: (method, ...args) => client[method](...args),
  answer: (payload) => client.getInterrupts()[0].resolveInterrupt(payload),
});
