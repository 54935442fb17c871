"""Readers that turn files, downloads and arrays into rows in episode order."""
