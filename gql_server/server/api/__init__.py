"""The GraphQL schema and the other HTTP routes. It holds no SQL, and never imports the worker."""
