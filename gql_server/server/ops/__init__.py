"""Starts and stops a process, and serves its probes, metrics, logs and web pages."""
