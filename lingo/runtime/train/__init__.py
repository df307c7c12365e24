"""The training loop, and a file for each of its hooks."""
