"""Input checks and holders. Nothing downstream checks again."""
