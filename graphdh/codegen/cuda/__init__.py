"""CUDA C++ for a plan: one file, which runs the plan's schedule as CUDA graphs."""
