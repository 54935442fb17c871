"""The Hydra edge: presets, overrides, sweeps and launchers."""
