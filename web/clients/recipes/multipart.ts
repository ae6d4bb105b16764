import { ApolloClient, CombinedGraphQLErrors, HttpLink, InMemoryCache } from "@apollo/client";
import { backoff } from "gql-server-client";
import { defer, map, retry } from "rxjs";
import { createFetch, type GetToken } from "./connection";
import { RepliesDocument } from "./generated/operations";

/** `HttpLink` subscribes over multipart HTTP by itself, but never reconnects. Start `after` at `agentMessageCursor`. */
export function repliesOverMultipart(url: string, getToken: GetToken, sessionId: string, after: string) {
  const link = new HttpLink({ uri: url, fetch: createFetch(getToken) });
  const client = new ApolloClient({ link, cache: new InMemoryCache() });

  return defer(() => client.subscribe({ query: RepliesDocument, variables: { sessionId, after } })).pipe(
    map(({ data, error }) => {
      if (error) throw error;
      after = data?.agentMessage.cursor ?? after;
      return data;
    }),
    retry({
      resetOnSuccess: true,
      delay(error: unknown, failures) {
        if (CombinedGraphQLErrors.is(error)) throw error;
        return backoff(failures - 1);
      },
    }),
  );
}
