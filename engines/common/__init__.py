"""Errors, types and file I/O that every other package uses."""
