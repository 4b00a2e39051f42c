"""What a valid config needs installed, has to be told, or shares with another."""
