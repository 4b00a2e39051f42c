"""Faster ways to the same numbers. Models and algorithms know nothing of them."""
