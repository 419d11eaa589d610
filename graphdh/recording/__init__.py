"""The recorder: it sees each call, runs or defers it, and keeps the calls rolled."""
