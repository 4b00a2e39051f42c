"""A sweep's queue on this machine: its runs start as room appears."""
