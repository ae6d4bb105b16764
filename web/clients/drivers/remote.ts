// Lets pytest call into a Node process: one JSON line per call on stdin, one per answer or report on stdout.
import { createInterface } from "node:readline";
import { format } from "node:util";
import NodeSocket from "ws";

export function report(kind: string, value: unknown) {
  process.stdout.write(JSON.stringify({ kind, value }) + "\n");
}

export const reportError = (error: unknown) => report("error", format(error));

export async function reportAll(kind: string, values: AsyncIterable<unknown>) {
  try {
    for await (const value of values) report(kind, value);
  } catch (error) {
    reportError(error);
  }
}

console.warn = console.error = (...args: unknown[]) => report("error", format(...args));

const sockets = new Set<NodeSocket>();
const renamed = new Map<string, string>();

/** What Node 20 lacks and a browser has. */
class WatchedSocket extends NodeSocket {
  constructor(url: string, protocol: string) {
    super(url, protocol);
    sockets.add(this);
    this.on("close", (code) => {
      sockets.delete(this);
      report("closed", code);
    });
  }

  override emit(event: string, ...args: unknown[]) {
    if (event === "message") for (const [name, other] of renamed) args[0] = String(args[0]).replaceAll(name, other);
    return super.emit(event, ...args);
  }
}
Object.assign(globalThis, { WebSocket: WatchedSocket });

let token = "";
export const getToken = () => Promise.resolve(token);

const common = {
  useToken: (next: string) => void (token = next),
  renameInEvents: (name: string, other: string) => void renamed.set(name, other),
  cutSockets: () => [...sockets].map((socket) => socket.terminate()).length,
};

export function serve(own: Record<string, (...args: never[]) => unknown>) {
  const methods: typeof own = { ...common, ...own };
  async function answer(line: string) {
    const { id, method, args } = JSON.parse(line) as { id: string; method: string; args: never[] };
    try {
      report(id, { result: (await methods[method]!(...args)) ?? null });
    } catch (error) {
      report(id, { error: format(error) });
    }
  }
  createInterface(process.stdin)
    .on("line", (line) => void answer(line))
    .on("close", () => process.exit());
}
