import { defineConfig } from "vite";

export default defineConfig({
  // Relative URLs, so that the page also works where the app is mounted under a prefix.
  base: "./",
  logLevel: "warn",
  build: {
    outDir: "../../gql_server/static/graphiql",
    assetsDir: "graphiql-assets",
    emptyOutDir: true,
    reportCompressedSize: false,
    chunkSizeWarningLimit: 8000,
    // "use client" and its like mean nothing in a plain bundle.
    rolldownOptions: { onwarn: (warning, warn) => warning.code === "MODULE_LEVEL_DIRECTIVE" || warn(warning) },
  },
});
