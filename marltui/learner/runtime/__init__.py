"""What ties a trainer to its run folder: commands in, and history, events and checkpoints out."""
