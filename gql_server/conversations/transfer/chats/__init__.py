"""Reads the chats of other products. Each reader gives a `Chat`, which `storing` makes a session of."""
