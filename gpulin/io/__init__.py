"""Files: saved models, and the data formats of the command line."""
