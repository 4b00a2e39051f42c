"""One file per family of algorithms."""
