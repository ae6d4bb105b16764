import OpenAI from "openai";
import { serve } from "./remote.mjs";

const locate = {
  type: "function",
  function: { name: "locate", description: "Finds the user.", parameters: { type: "object" }, function: () => "Oslo" },
};

serve({
  /** A streamed turn in which the SDK itself calls a tool, and then one that is not streamed. */
  async chat(baseURL, apiKey, model) {
    const client = new OpenAI({ baseURL, apiKey });
    const question = { role: "user", content: "Where am I?" };
    const runner = client.chat.completions.runTools({ model, messages: [question], tools: [locate], stream: true });
    const first = await runner.finalContent();
    const messages = [...runner.messages, { role: "user", content: "Thanks" }];
    const second = await client.chat.completions.create({ model, messages });
    const models = await client.models.list();
    return { replies: [first, second.choices[0].message.content], models: models.data.map(({ id }) => id) };
  },
});
