import { keepRetrying, resumable } from "gql-server-client";
import { createClient } from "graphql-ws";

/** Called for each request and each reconnect, so it can renew a token that has expired. */
export type GetToken = () => Promise<string>;

export async function credential(getToken: GetToken) {
  return { Authorization: `Bearer ${await getToken()}` };
}

export function createSocket(url: string, getToken: GetToken) {
  return resumable(
    createClient({ url: url.replace(/^http/, "ws"), connectionParams: () => credential(getToken), ...keepRetrying }),
  );
}

export function createFetch(getToken: GetToken): typeof fetch {
  return async (url, init) => {
    const headers = new Headers(init?.headers);
    headers.set("Authorization", (await credential(getToken)).Authorization);
    const response = await fetch(url, { ...init, headers });
    // As a network error, it reaches the client's retry logic.
    if (response.status === 503) throw new Error("The server is unavailable.");
    return response;
  };
}
