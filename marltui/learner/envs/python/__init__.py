"""Simulators that step one env at a time in Python. Only `batch` and `codec` import torch."""
