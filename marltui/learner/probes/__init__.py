"""The numbers that an iteration leaves in the metrics. They change nothing in the training."""
