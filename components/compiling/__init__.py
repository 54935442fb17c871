"""Turning a Python function that changes tensors in place into one compiled graph."""
