"""Playing the envs, and keeping what came of it."""
