import type { GraphQLRequest } from "./transport.js";

export interface RootField {
  readonly name: string;
  /** The field's key in a result: its alias, else its name. */
  readonly key: string;
  /** Each argument's first token: `$name`, or a literal with its quotes. */
  readonly args: ReadonlyMap<string, string>;
}

// Relay and urql apps need not bundle graphql-js, and one field is too little to bring in its parser for.
const TOKEN = /#.*|"""(?:\\"""|[\s\S])*?"""|"(?:\\.|[^"\\])*"|\$?\w+|\.\.\.|[{}():@]/g;

/** The one field that a subscription selects; undefined for any other operation. */
export function subscriptionField({ query, operationName }: GraphQLRequest): RootField | undefined {
  const tokens = (query.match(TOKEN) ?? []).filter((token) => !token.startsWith("#"));
  const bodies = definitionBodies(tokens);
  let at = bodies.find(
    ({ kind, name }) => kind === "subscription" && (!operationName || name === operationName),
  )?.start;

  for (let spreads = 0; at !== undefined && tokens[at] === "..."; spreads++) {
    if (spreads > tokens.length) return undefined; // a cycle of fragments, which the server will report
    const spread = tokens[at + 1];
    const fragment = bodies.find(({ kind, name }) => kind === "fragment" && name === spread);
    at = fragment ? fragment.start : tokens.indexOf("{", at) + 1;
  }
  if (at === undefined) return undefined;

  const key = tokens[at] ?? "";
  if (tokens[at + 1] === ":") at += 2;
  const args = new Map<string, string>();
  const list = tokens[at + 1] === "(" ? tokens.slice(at + 2, tokens.indexOf(")", at)) : [];
  list.forEach((token, index) => {
    if (token === ":") args.set(list[index - 1] ?? "", list[index + 1] ?? "");
  });
  return { name: tokens[at] ?? "", key, args };
}

function definitionBodies(tokens: readonly string[]) {
  const bodies: { kind: string | undefined; name: string | undefined; start: number }[] = [];
  let depth = 0;
  let head = 0;
  tokens.forEach((token, index) => {
    if (token === "{" && depth === 0) {
      const [kind, name] = tokens.slice(head, index).filter((word) => !word.startsWith('"'));
      bodies.push({ kind, name, start: index + 1 });
    }
    if (token === "{" || token === "(") depth++;
    if (token === "}" || token === ")") depth--;
    if (token === "}" && depth === 0) head = index + 1;
  });
  return bodies;
}
