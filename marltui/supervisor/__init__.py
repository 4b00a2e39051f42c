"""The small detached process that looks after one run, and the ways to start it."""
