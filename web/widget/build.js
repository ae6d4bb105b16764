// Bundles the widget into the one script that the server serves, and lists its operations for auth.allowed_operations.
import { createHash } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";

import { build } from "esbuild";
import { minify } from "terser";

const directory = "../../gql_server/static/widget";
/** The client package's operations for which the widget has no control. */
const UNUSED = [
  "DeleteMessage",
  "EditMessage",
  "ForkSession",
  "PatchState",
  "RegenerateMessage",
  "SelectMessage",
  "SessionListEvents",
  "Sessions",
];

async function bundle(entry, options) {
  const common = { bundle: true, minify: true, write: false, target: ["chrome123", "firefox128", "safari17.5"] };
  return (await build({ entryPoints: [entry], ...common, ...options })).outputFiles[0].text;
}

const script = await bundle("src/main.ts", { define: { STYLES: JSON.stringify(await bundle("src/styles.css")) } });
// After esbuild's own minifier the script is still past its limit of 60 kB gzipped.
const { code } = await minify(script, { ecma: 2020 });
mkdirSync(directory, { recursive: true });
writeFileSync(`${directory}/widget.js`, code);

const generated = await bundle("../clients/helper/src/generated.ts", { format: "esm" });
const operations = Object.values(await import(`data:text/javascript,${encodeURIComponent(generated)}`))
  .filter(({ operationName }) => !UNUSED.includes(operationName))
  .map(({ query }) => [createHash("sha256").update(query).digest("hex"), query]);
writeFileSync(`${directory}/operations.json`, JSON.stringify(Object.fromEntries(operations), null, 2));
