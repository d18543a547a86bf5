"""Solvers, each written once over flat vectors on any backend."""
