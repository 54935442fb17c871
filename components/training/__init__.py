"""The offline trainer, and what a run needs around it."""
