"""Trials and searches, and the controller that steers each."""
