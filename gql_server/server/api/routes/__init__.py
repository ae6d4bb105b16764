"""The HTTP routes other than GraphQL: files, import and export, and the chat protocols."""
