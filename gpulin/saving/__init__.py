"""The model file, and atomic writes."""
