"""Files that several processes and users share: writing, locking and permissions."""
