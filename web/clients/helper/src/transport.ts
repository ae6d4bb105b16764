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
  readonly errors?: readonly { readonly extensions?: Record<string, unknown> | undefined }[] | undefined;
}

/** What the clients of graphql-ws and graphql-sse have in common. */
export interface SubscriptionClient {
  subscribe(request: GraphQLRequest, sink: Sink<Result>, ...options: never[]): () => void;
}
