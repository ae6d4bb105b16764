import { Environment, type GraphQLResponse, Network, Observable } from "relay-runtime";
import { createFetch, createSocket, type GetToken } from "../connection";

export function createEnvironment(url: string, getToken: GetToken) {
  const post = createFetch(getToken);
  const socket = createSocket(url, getToken);
  const network = Network.create(
    async ({ text }, variables) => {
      const body = JSON.stringify({ query: text, variables });
      const response = await post(url, { method: "POST", headers: { "Content-Type": "application/json" }, body });
      return (await response.json()) as GraphQLResponse;
    },
    ({ text }, variables) =>
      Observable.create((sink) =>
        socket.subscribe(
          { query: text ?? "", variables },
          {
            next: (result) => sink.next(result as GraphQLResponse),
            error: (cause) => sink.error(new Error("The subscription failed.", { cause })),
            complete: () => sink.complete(),
          },
        ),
      ),
  );
  return new Environment({ network });
}
