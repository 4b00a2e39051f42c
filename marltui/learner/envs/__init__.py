"""One adapter per family of environments, all giving the same grouped spec."""
