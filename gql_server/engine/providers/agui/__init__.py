"""Runs an outside agent over HTTP, by the AG-UI protocol."""
