"""The names by which an agent's settings may mean a tool of a tool server."""

from gql_server.engine.providers.conversation import fit_name


def possible_names(server: str, tool: str) -> tuple[str, str, str, str]:
    """Its server's name for it, what a model calls it without a clash and with one, and its entry in `Agent.tools`."""
    return tool, fit_name(tool), fit_name(f"{server}_{tool}"), f"{server}/{tool}"
