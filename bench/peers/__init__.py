"""Other libraries, each used at its best."""
