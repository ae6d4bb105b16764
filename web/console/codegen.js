// GraphQL Code Generator without its command line, which would be most of what each install downloads.
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";

import { codegen } from "@graphql-codegen/core";
import * as fragmentMatcher from "@graphql-codegen/fragment-matcher";
import * as operations from "@graphql-codegen/typescript-operations";
import { concatAST, getOperationAST, parse, separateOperations, Source } from "graphql";

const filename = "src/api/generated.ts";
const folder = "src/api/documents";
const read = (path) => parse(new Source(readFileSync(path, "utf8"), path));
const pluginMap = { operations, fragmentMatcher };
const locations = readdirSync("src", { recursive: true }).filter((name) => name.endsWith(".graphql"));
const documents = locations.sort().map((location) => ({ location, document: read(`src/${location}`) }));

const types = await codegen({
  filename,
  schema: read("../../schema.graphql"),
  documents,
  pluginMap,
  plugins: Object.keys(pluginMap).map((name) => ({ [name]: {} })),
  config: {
    nonOptionalTypename: true,
    skipTypeNameForRoot: true,
    useTypeImports: true,
    scalars: { DateTime: "string", JSON: "unknown" },
  },
});

// A module for each operation, so that it is bundled with the page that uses it and not with the first.
rmSync(folder, { recursive: true, force: true });
mkdirSync(folder);
const withoutNoise = (key, value) => (key === "loc" || (Array.isArray(value) && !value.length) ? undefined : value);
const separated = separateOperations(concatAST(documents.map(({ document }) => document)));
const exports = Object.entries(separated).map(([name, own]) => {
  const type = name + getOperationAST(own).operation.replace(/^./, (letter) => letter.toUpperCase());
  const module = `import type { TypedDocumentNode } from "@apollo/client";
import type { ${type}, ${type}Variables } from "../generated";
export default ${JSON.stringify(own, withoutNoise)} as unknown as TypedDocumentNode<${type}, ${type}Variables>;
`;
  writeFileSync(`${folder}/${name}.ts`, module);
  return `export { default as ${name}Document } from "./documents/${name}";`;
});
writeFileSync(filename, [types, ...exports, ""].join("\n"));
