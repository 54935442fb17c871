"""The world model: fitting, calibration, the imagined environment and termination."""
