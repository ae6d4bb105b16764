"""Sessions, their messages and parts, and the unit of work through which all of them are written."""
