// GraphQL Code Generator without its command line, which would be most of what each install downloads.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";

import { codegen } from "@graphql-codegen/core";
import * as fragmentMatcher from "@graphql-codegen/fragment-matcher";
import * as typedDocumentNode from "@graphql-codegen/typed-document-node";
import * as operations from "@graphql-codegen/typescript-operations";
import { parse, Source } from "graphql";

const filename = "src/api/generated.ts";
const read = (path) => parse(new Source(readFileSync(path, "utf8"), path));
const pluginMap = { operations, typedDocumentNode, fragmentMatcher };
const locations = readdirSync("src", { recursive: true }).filter((name) => name.endsWith(".graphql"));

const output = await codegen({
  filename,
  schema: read("../../schema.graphql"),
  documents: locations.sort().map((location) => ({ location, document: read(`src/${location}`) })),
  pluginMap,
  plugins: Object.keys(pluginMap).map((name) => ({ [name]: {} })),
  config: {
    nonOptionalTypename: true,
    skipTypeNameForRoot: true,
    useTypeImports: true,
    scalars: { DateTime: "string", JSON: "unknown" },
  },
});
writeFileSync(filename, output);
