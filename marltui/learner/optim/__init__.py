"""Networks with their optimizers, the update step, and values that aren't finite."""
