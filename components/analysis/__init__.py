"""Measures and figures of fitted models and trained policies."""
