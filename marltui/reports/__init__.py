"""Statistics across runs, and other tools' file formats. Needs no torch."""
