import { iterate } from "./iterate.js";
import { backoff } from "./retry.js";
import { type RootField, subscriptionField } from "./root-field.js";
import type { GraphQLRequest, Result, Sink, SubscriptionClient } from "./transport.js";

const FEEDS = new Set(["sessionEvents", "agentMessage", "sessionListEvents"]);

/**
 * Wraps a graphql-ws or graphql-sse client so that `sessionEvents`, `agentMessage` and `sessionListEvents` go on
 * from their last cursor after a reconnect. They must pass a variable as `after`, and select `cursor`.
 * Other operations pass through.
 */
export function resumable<Client extends SubscriptionClient>(client: Client): Client {
  function subscribe(request: GraphQLRequest, sink: Sink<Result>, ...options: never[]) {
    const field = subscriptionField(request);
    if (!field || !FEEDS.has(field.name)) return client.subscribe(request, sink, ...options);
    return follow(client, field, request, sink, options);
  }
  return {
    ...client,
    subscribe,
    iterate: (request: GraphQLRequest, ...options: never[]) => iterate((sink) => subscribe(request, sink, ...options)),
  };
}

function follow(
  client: SubscriptionClient,
  field: RootField,
  request: GraphQLRequest,
  sink: Sink<Result>,
  options: never[],
) {
  // Both clients serialize this same object again at each reconnect, so advancing it is all that resuming takes.
  const variables = { ...request.variables };
  const argument = field.args.get("after");
  const after = argument?.slice(1) ?? "";
  let unsubscribe: (() => void) | undefined;
  let stopped = false;

  function stop() {
    stopped = true;
    unsubscribe?.();
  }

  function refuse(problem: string) {
    sink.error(new Error(`${field.name} cannot resume after a reconnect: ${problem}`));
    stop();
  }

  function listen() {
    const advance = (result: Result) => {
      const event = result.data?.[field.key] as { cursor?: string } | null | undefined;
      if (event && !event.cursor) return refuse("select `cursor` on every event.");
      if (event) variables[after] = event.cursor;
      sink.next(result);
    };
    unsubscribe = client.subscribe(
      { ...request, variables },
      { next: advance, error: (error) => sink.error(error), complete: () => stopped || sink.complete() },
      ...options,
    );
  }

  // Without a cursor, a connection cut before the first event would start from a later "now".
  function listenFromNow(failures: number) {
    let answered = false;
    const started = ({ data, errors }: Result) => {
      // A connection cut between the answer and its completion makes the client ask again.
      if (stopped || answered) return;
      answered = true;
      if (errors?.some((error) => error.extensions?.code === "UNAVAILABLE")) {
        void backoff(failures).then(() => stopped || listenFromNow(failures + 1));
        return;
      }
      if (errors) return sink.error(errors);
      // For an unknown session there is no cursor, and the subscription itself reports that.
      variables[after] = ((data?.session ?? data) as { cursor?: string } | undefined)?.cursor;
      listen();
    };
    unsubscribe = client.subscribe(startCursorQuery(field, variables), {
      next: started,
      error: (error) => answered || sink.error(error),
      complete: () => undefined,
    });
  }

  if (!argument?.startsWith("$")) refuse("pass a variable as `after`, as in `after: $after`.");
  else if (variables[after] == null) listenFromNow(0);
  else listen();
  return stop;
}

function startCursorQuery(field: RootField, variables: Record<string, unknown>): GraphQLRequest {
  if (field.name !== "sessionEvents") return { query: "query StartCursor { cursor: agentMessageCursor }" };
  const id = field.args.get("sessionId") ?? "";
  return {
    query: "query StartCursor($id: ID!) { session(id: $id) { cursor: eventCursor } }",
    variables: { id: id.startsWith("$") ? variables[id.slice(1)] : id.replaceAll('"', "") },
  };
}
