"""All knowledge of what earlier releases stored. Each part is brought up to date as it is read."""
