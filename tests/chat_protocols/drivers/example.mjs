// Renders an example of the manual, which exports a component.
import "./page.mjs";
import { pathToFileURL } from "node:url";
import { build } from "esbuild";
import { createElement } from "react";
import { createRoot } from "react-dom/client";
import { serve } from "./remote.mjs";

const page = document.body.appendChild(document.createElement("div"));

serve({
  async render(file) {
    const outfile = `${file}.mjs`;
    await build({ entryPoints: [file], outfile, jsx: "automatic" });
    createRoot(page).render(createElement((await import(pathToFileURL(outfile))).default));
  },
  click(label) {
    const button = [...page.querySelectorAll("button")].find(({ textContent }) => textContent === label);
    button?.click();
    return Boolean(button);
  },
  paragraphs: () => [...page.querySelectorAll("p")].map(({ textContent }) => textContent),
});
