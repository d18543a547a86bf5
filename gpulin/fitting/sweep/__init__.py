"""Choosing C."""
