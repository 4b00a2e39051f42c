"""Runs on this machine. A sweep's runs wait in a queue, and start as room appears."""
