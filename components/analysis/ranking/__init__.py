"""Estimating policies' returns from data alone, and choosing among them."""
