"""Datasets: from files, to validated episodes, to TorchRL replay buffers."""

MINARI = "minari:"  # the prefix of the name of a Minari dataset
