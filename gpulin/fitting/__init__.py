"""From checked options and examples to fitted weights."""
