"""A run's copy of the user's code."""
