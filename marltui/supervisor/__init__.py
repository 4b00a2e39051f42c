"""The small detached process that looks after one run."""
