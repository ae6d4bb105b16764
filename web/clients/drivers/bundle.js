import { transformFileAsync } from "@babel/core";
import { build } from "esbuild";

// Relay's `graphql` tags become imports of what its compiler generated.
const relay = {
  name: "relay",
  setup(bundler) {
    bundler.onLoad({ filter: /recipes\/relay\/use\w+\.ts$/ }, async ({ path }) => {
      const options = { plugins: ["relay"], parserOpts: { plugins: ["typescript"] } };
      return { contents: (await transformFileAsync(path, options)).code, loader: "ts" };
    });
  },
};

await build({
  entryPoints: ["drivers/*.main.ts"],
  outdir: "dist",
  outExtension: { ".js": ".cjs" },
  bundle: true,
  platform: "node",
  // The clients' development builds warn about a cache that is set up wrongly, and a warning fails a test.
  conditions: ["development"],
  plugins: [relay],
});
