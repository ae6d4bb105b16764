schema: ../../schema.graphql
documents: [recipes/*.graphql, recipes/chat/*.graphql]
generates:
  recipes/generated/operations.ts:
    plugins: [typescript-operations, typed-document-node]
    config:
      futureProofEnums: true
      useTypeImports: true
      strictScalars: true
      scalars: { DateTime: string, JSON: unknown }
  recipes/generated/possible-types.ts:
    plugins: [fragment-matcher]
  recipes/generated/graphcache-schema.ts:
    plugins: [urql-introspection]
    config:
      useTypeImports: true
