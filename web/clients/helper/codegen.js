// Turns operations.graphql into types and plain strings, so that the package needs no GraphQL parser to run.
import { readFileSync, writeFileSync } from "node:fs";

import { codegen } from "@graphql-codegen/core";
import * as operations from "@graphql-codegen/typescript-operations";
import { buildASTSchema, getOperationAST, parse, print, separateOperations, stripIgnoredCharacters } from "graphql";

const filename = "src/generated.ts";
const schema = parse(readFileSync("../../../schema.graphql", "utf8"));
const document = parse(readFileSync("src/operations.graphql", "utf8"));

const types = await codegen({
  filename,
  schema,
  schemaAst: buildASTSchema(schema),
  documents: [{ location: "src/operations.graphql", document }],
  pluginMap: { operations },
  plugins: [{ operations: {} }],
  config: { skipTypeNameForRoot: true, scalars: { DateTime: "string", JSON: "unknown" } },
});

const constants = Object.entries(separateOperations(document)).map(([name, own]) => {
  const type = name + getOperationAST(own).operation.replace(/^./, (letter) => letter.toUpperCase());
  const value = JSON.stringify({ operationName: name, query: stripIgnoredCharacters(print(own)) });
  return `export const ${name}: Operation<${type}, ${type}Variables> = ${value};`;
});

writeFileSync(filename, ['import type { Operation } from "./transport.js";', types, ...constants, ""].join("\n"));
