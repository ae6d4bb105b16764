import { createChatClient } from "gql-server-client";

import { credential, forgetCredential } from "./credential";

// Not lazy, so that a lost connection or a revoked key shows on every page.
export const chatClient = createChatClient({ url: ".", token: credential ?? undefined, lazy: false });

chatClient.connection.subscribe(() => {
  if (chatClient.connection.getState() === "refused") forgetCredential();
});
