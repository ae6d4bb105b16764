"""The tools that the server calls for a model: built-in ones, Python functions and MCP servers."""
