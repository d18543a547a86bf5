"""Checks on what the caller gives. Nothing here knows a backend."""
