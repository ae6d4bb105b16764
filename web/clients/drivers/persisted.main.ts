import { createHash } from "node:crypto";
import { ApolloClient, CombinedGraphQLErrors, gql, HttpLink, InMemoryCache } from "@apollo/client";
import { PersistedQueryLink } from "@apollo/client/link/persisted-queries";
import { filter, firstValueFrom } from "rxjs";
import { getToken, serve } from "./remote";

const sha256 = (text: string) => createHash("sha256").update(text).digest("hex");

serve({
  /** The first result through Apollo's link, and for each request that it took, its method and what it sent. */
  async first(uri: string, text: string) {
    const requests: string[] = [];
    const http = new HttpLink({
      uri,
      headers: { authorization: `Bearer ${await getToken()}` },
      fetch(url, init) {
        const hasQuery = typeof init?.body === "string" && init.body.includes('"query":');
        requests.push(`${init?.method} ${hasQuery ? "query" : "hash"}`);
        return fetch(url, init);
      },
    });
    const link = new PersistedQueryLink({ sha256, useGETForHashedQueries: true }).concat(http);
    const client = new ApolloClient({ link, cache: new InMemoryCache() });
    const query = gql(text);
    const { data, error } = await (text.startsWith("subscription")
      ? firstValueFrom(client.subscribe({ query }).pipe(filter((result) => Boolean(result.data ?? result.error))))
      : text.startsWith("mutation")
        ? client.mutate({ mutation: query, errorPolicy: "all" })
        : client.query({ query, errorPolicy: "all" }));
    if (error && !CombinedGraphQLErrors.is(error)) throw error;
    return { requests, data, code: error?.errors[0]?.extensions?.code };
  },
});
