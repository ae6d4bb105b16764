"""Has Postgres write the JSON for a selection of stored fields. Whatever it can't write is left to the resolvers."""
