"""Who has a run, and how commands reach it: its lifecycle, mailbox and queue."""
