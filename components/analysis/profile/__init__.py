"""Statistics of a dataset, to read before training on it."""
