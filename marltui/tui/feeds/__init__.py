"""Everything that the dashboard reads. Feeds are polled on threads, so no read blocks a key."""
