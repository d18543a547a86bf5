"""Dual ascent on small blocks of rows, on the CPU."""
