"""The subcommands of `gql-server`."""
