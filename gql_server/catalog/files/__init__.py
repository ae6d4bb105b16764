"""Uploaded files: their bytes, their conversion to text or images, and their purge."""
