"""Networks as TensorDict modules."""
