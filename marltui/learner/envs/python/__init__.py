"""Simulators that step one env at a time in Python. Workers load all but `batch`, without torch."""
