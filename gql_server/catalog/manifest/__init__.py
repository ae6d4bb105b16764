"""A manifest is a TOML file that declares a tenant's agents, teams and knowledge bases."""
