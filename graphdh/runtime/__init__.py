"""Running a program on the user's arrays: through stock kernels, or as compiled loops."""
