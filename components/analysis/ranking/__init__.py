"""Off-policy evaluation: estimate policies' returns from data alone, and choose among them."""
