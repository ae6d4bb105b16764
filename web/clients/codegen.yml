schema: ../../schema.graphql
documents: [recipes/*.graphql, recipes/chat/*.graphql]
generates:
  recipes/generated/operations.ts:
    plugins: [typescript-operations, typed-document-node]
    config:
      nonOptionalTypename: true
      skipTypeNameForRoot: true
      futureProofEnums: true
      useTypeImports: true
      strictScalars: true
      scalars: { DateTime: string, JSON: unknown }
  recipes/generated/possible-types.ts:
    plugins: [fragment-matcher]
