"""The tabs of one run's screen."""
