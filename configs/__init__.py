"""Presets, and the settings that they share."""
