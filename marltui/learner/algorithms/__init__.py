"""The classes that any algorithm builds on, and the built-in ones, with a file for each paper."""
