import { CloseCode } from "graphql-ws";

import { asChatError, ChatError, errorOf } from "./errors.js";
import { backoff } from "./retry.js";
import { createSocket } from "./socket.js";
import type { Operation, Result } from "./transport.js";

export interface ChatClientOptions {
  /** The server's address, such as `http://127.0.0.1:8000`. In a browser it may be relative to the page. */
  url: string;
  /** An API key or a JWT. A function is called for each request and each reconnect, so it can renew the token. */
  token?: string | (() => string | undefined | Promise<string | undefined>) | undefined;
  /** By default the socket is open only while something uses it. With `false` it opens at once, and stays open. */
  lazy?: boolean | undefined;
  /** Sent with every request, and when the socket connects. */
  headers?: Record<string, string> | undefined;
}

const TOO_LARGE = { message: "This is larger than the server takes.", extensions: { code: "BAD_REQUEST" } };

export type Api = ReturnType<typeof createApi>;

export const baseOf = (url: string) =>
  new URL(url.replace(/\/?$/, "/"), (globalThis as { location?: Location }).location?.href);

/** The socket sends unanswered operations again after a reconnect. That is right for reads, so only writes use HTTP. */
export function createApi({ url, token, lazy = true, headers: given = {} }: ChatClientOptions) {
  const base = baseOf(url);
  const endpoint = new URL("graphql", base).href;
  const renewsToken = typeof token === "function";
  const { socket, connection } = createSocket({ url: endpoint, headers, renewsToken, lazy });

  async function headers(): Promise<Record<string, string>> {
    const current = renewsToken ? await token() : token;
    return current ? { ...given, Authorization: `Bearer ${current}` } : given;
  }

  async function* subscribe<Data, Variables extends Record<string, unknown>>(
    operation: Operation<Data, Variables>,
    variables: NoInfer<Variables>,
    signal?: AbortSignal,
  ): AsyncGenerator<Data> {
    signal?.throwIfAborted();
    const results = socket.iterate({ ...operation, variables });
    const stop = () => void results.return?.();
    signal?.addEventListener("abort", stop);
    try {
      for await (const result of results) {
        signal?.throwIfAborted();
        yield dataOf(result) as Data;
      }
    } catch (error) {
      throw socketError(error);
    } finally {
      signal?.removeEventListener("abort", stop);
    }
  }

  /** Waits out an outage of the network, the server or its database. */
  async function query<Data, Variables extends Record<string, unknown>>(
    operation: Operation<Data, Variables>,
    variables: NoInfer<Variables>,
    signal?: AbortSignal,
  ): Promise<Data> {
    for (let failures = 0; ; failures++) {
      try {
        for await (const data of subscribe(operation, variables, signal)) return data;
      } catch (error) {
        if (asChatError(error).code !== "UNAVAILABLE") throw error;
      }
      await backoff(failures);
    }
  }

  async function mutate<Data, Variables>(operation: Operation<Data, Variables>, variables: NoInfer<Variables>) {
    const body = JSON.stringify({ ...operation, variables });
    return dataOf(await post(endpoint, body, { "Content-Type": "application/json" })) as Data;
  }

  /** Returns the stored file's id. */
  async function upload(file: File) {
    const form = new FormData();
    form.set("file", file);
    const { id, errors } = (await post(new URL("files", base).href, form)) as Result & { id?: string };
    if (id) return id;
    const { message, code } = errorOf(errors);
    throw new ChatError(message.includes(file.name) ? message : `${file.name}: ${message}`, code);
  }

  /** A file's `url` starts at the server's root, which may be on another host or under a prefix. */
  const fileUrl = ({ url }: { url: string }) => new URL(url.replace(/^\//, ""), base).href;

  async function post(to: string, body: BodyInit, own: Record<string, string> = {}): Promise<Result> {
    return fetchJson(to, { method: "POST", body, headers: { ...own, ...(await headers()) } });
  }

  return { socket, connection, subscribe, query, mutate, upload, fileUrl };
}

export async function fetchJson<Body>(to: string | URL, request?: RequestInit) {
  const response = await fetch(to, request).catch((cause: unknown) => {
    throw new ChatError("The server can’t be reached. Check your connection and try again.", "NETWORK", { cause });
  });
  // What is not JSON comes from a proxy, or was cut short.
  return (await response.json().catch((cause: unknown) => {
    if (response.status === 413) return { errors: [TOO_LARGE] };
    const code = response.status >= 400 && response.status < 500 ? "BAD_REQUEST" : "NETWORK";
    throw new ChatError(`The server’s answer can’t be read (HTTP ${response.status}).`, code, { cause });
  })) as Result & Partial<Body>;
}

function dataOf({ data, errors }: Result) {
  if (errors?.length || !data) throw errorOf(errors);
  return data;
}

/** graphql-ws fails with a list of GraphQL errors, an `Error`, or the event that closed the socket for good. */
function socketError(error: unknown) {
  if (Array.isArray(error)) return errorOf(error as Result["errors"]);
  if (error instanceof Error) return asChatError(error);
  const { code, reason } = error as { code?: CloseCode; reason?: string };
  if (code === CloseCode.Forbidden) return new ChatError("The token is missing, wrong or expired.", "UNAUTHENTICATED");
  return new ChatError(`The server closed the connection: ${reason || code}`, "NETWORK", { cause: error });
}
