"""What a run appends to as it trains: metrics, events and the log."""
