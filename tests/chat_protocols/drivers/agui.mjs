import { HttpAgent } from "@ag-ui/client";
import { report, serve } from "./remote.mjs";

let agent;

serve({
  open(url, threadId) {
    agent = new HttpAgent({ url, threadId });
  },
  setState: (state) => agent.setState(state),
  getState: () => agent.state,
  /** One AG-UI run, after adding these messages. */
  async run(messages, parameters = {}) {
    const events = [];
    agent.addMessages(messages);
    await agent.runAgent(parameters, {
      onEvent({ event }) {
        events.push(event);
        report("event", event);
      },
    });
    return { events, messages: agent.messages };
  },
});
