"""Starts turns at set times, for schedules and reminders."""
