"""Benchmark tasks and their simulators."""
