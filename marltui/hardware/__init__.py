"""Memory readings of this machine, from NVML and psutil."""
