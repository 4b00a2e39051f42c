"""A trainer's state as files, and back."""
