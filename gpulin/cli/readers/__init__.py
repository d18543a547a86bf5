"""Data files, which only the command line reads."""
