"""One script on many MPI ranks. Importing this package does not start MPI; `world` does."""
