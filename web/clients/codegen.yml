schema: ../../schema.graphql
documents: recipes/*.graphql
generates:
  recipes/generated/operations.ts:
    plugins: [typescript-operations, typed-document-node]
    config:
      futureProofEnums: true
      useTypeImports: true
      strictScalars: true
      scalars: { DateTime: string, JSON: unknown }
  # For Apollo's cache. With urql, leave it out.
  recipes/generated/possible-types.ts:
    plugins: [fragment-matcher]
