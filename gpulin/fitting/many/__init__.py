"""Many models on one X."""
