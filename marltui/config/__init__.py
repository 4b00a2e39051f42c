"""The typed config: composing it from Hydra groups, checking it, and saying what is wrong."""
