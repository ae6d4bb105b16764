"""Sessions, and all that belongs to one or starts work in one."""
