"""Running a fitted model over X."""
