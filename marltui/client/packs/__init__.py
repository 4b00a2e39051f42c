"""Packs: runs as one file, to keep or to hand on."""
