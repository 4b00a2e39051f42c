"""What fills the terminal: the list of runs, one run, an overlay of several, an episode."""
