"""Readings of this machine, from NVML and psutil."""
