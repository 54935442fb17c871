"""Files to validated episodes to TorchRL replay buffers."""
