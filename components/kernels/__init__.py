"""Fast tensor functions and CUDA graphs. Each has a plain twin that tests it."""
