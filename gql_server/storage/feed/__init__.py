"""Numbers stored events, reads them and delivers them to subscribers."""
