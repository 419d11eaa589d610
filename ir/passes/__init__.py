"""Rewrites that make a program do less and leave the same values. `pipeline` runs them."""
