"""The offline trainer, with its optimisers, evaluation, checkpoints and logging."""
