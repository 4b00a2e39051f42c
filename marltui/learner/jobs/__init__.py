"""Short-lived processes that work out what a viewer can't without torch."""
