"""Predicting the memory that a config needs, from networks that are never allocated."""
