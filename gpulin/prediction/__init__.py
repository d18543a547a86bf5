"""The fitted model, and running it over X."""
