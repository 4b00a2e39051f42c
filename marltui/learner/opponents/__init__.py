"""Groups that are played for, self-play, and progress against opponents that stay the same."""
