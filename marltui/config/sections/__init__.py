"""The sections of a config: their keys, types and options."""
