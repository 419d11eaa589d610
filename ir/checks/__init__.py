"""Mistakes and waste in a program, one check a file. `run` runs them."""
