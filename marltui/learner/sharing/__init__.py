"""What a group's agents have in common: merging their networks, and their diversity."""
