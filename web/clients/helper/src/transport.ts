export interface GraphQLRequest {
  readonly query: string;
  readonly operationName?: string | null | undefined;
  readonly variables?: Record<string, unknown> | null | undefined;
}

export interface Sink<Value> {
  next(value: Value): void;
  error(error: unknown): void;
  complete(): void;
}

export interface Result {
  readonly data?: Record<string, unknown> | null | undefined;
  readonly errors?: readonly ResultError[] | undefined;
}

interface ResultError {
  readonly message?: string | undefined;
  readonly extensions?: Record<string, unknown> | undefined;
}

/** What the clients of graphql-ws and graphql-sse have in common. */
export interface SubscriptionClient {
  subscribe(request: GraphQLRequest, sink: Sink<Result>, ...options: never[]): () => void;
}

/** A query, mutation or subscription with the types of its data and variables. */
export interface Operation<Data, Variables> {
  readonly operationName: string;
  readonly query: string;
  /** Never set: it only carries the types. */
  readonly types?: (variables: Variables) => Data;
}
