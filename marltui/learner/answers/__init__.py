"""Short-lived processes that answer what a viewer can't work out without torch."""
