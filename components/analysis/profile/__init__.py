"""What to know of a dataset before training on it."""
