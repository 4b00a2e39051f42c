"""Where a run goes: this machine, with a queue for sweeps, or Slurm."""
