"""The learner's part for a trainer of the user's own. Nothing here imports torch."""
