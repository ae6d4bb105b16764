"""The top floor: the command line, starting and stopping, the Starlette app and the API."""
