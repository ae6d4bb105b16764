// The other end of `Driver` in tests/clients/node.py.
import { createInterface } from "node:readline";
import { format } from "node:util";

export const report = (kind, value) => process.stdout.write(JSON.stringify({ kind, value }) + "\n");

console.warn = console.error = (...args) => report("error", format(...args));

export function serve(methods) {
  createInterface(process.stdin)
    .on("line", async (line) => {
      const { id, method, args } = JSON.parse(line);
      try {
        report(id, { result: (await methods[method](...args)) ?? null });
      } catch (error) {
        report(id, { error: format(error) });
      }
    })
    .on("close", () => process.exit());
}
