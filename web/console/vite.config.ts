import react from "@vitejs/plugin-react";
import { defineConfig } from "vite";

const server = "http://127.0.0.1:8000";

export default defineConfig({
  // Relative, so that the console also works where the app is mounted under a prefix.
  base: "./",
  plugins: [react()],
  // The client package is bundled from its source, which has no React of its own.
  resolve: { tsconfigPaths: true, dedupe: ["react"] },
  build: {
    outDir: "../../gql_server/static/console",
    emptyOutDir: true,
    // The Content-Security-Policy allows no `data:` URLs.
    assetsInlineLimit: 0,
    cssTarget: ["chrome123", "firefox128", "safari17.5"],
    reportCompressedSize: false,
  },
  server: { proxy: { "/graphql": { target: server, ws: true }, "/import": server, "/export": server, "/files": server } },
});
