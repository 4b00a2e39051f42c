"""The training process. Only this package imports torch; viewers spawn it, never import it."""
