"""Copies of the history for other tools. Each is written on a thread of its own."""
