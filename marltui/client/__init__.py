"""What a viewer does: send a command, launch, fork, sweep, or ask for a job."""
