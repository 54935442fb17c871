"""An actor with its units: the policy, its file and its export."""
