"""Algorithms, and the runs that train them: settings, data, the folder and the result."""
