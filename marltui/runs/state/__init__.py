"""What a run is and how far it has come: its records and checkpoints."""
