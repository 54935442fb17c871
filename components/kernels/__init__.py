"""Fast tensor functions and CUDA graphs, each tested against a plain implementation."""
