"""Rules that judge a run by its metrics. They need no torch, and work on any run folder."""
