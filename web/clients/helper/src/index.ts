export { applyDelta, type Delta, type StreamedMessage, type StreamedPart } from "./deltas.js";
export { resumable } from "./resumable.js";
export { backoff, keepRetrying } from "./retry.js";
export type { GraphQLRequest, Sink, SubscriptionClient } from "./transport.js";
