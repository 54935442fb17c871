"""Files to validated episodes to TorchRL replay buffers."""

MINARI = "minari:"  # begins the name of a Minari dataset
