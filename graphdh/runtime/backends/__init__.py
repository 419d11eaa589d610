"""The places where a plan can run, one file for each. `interface` says what they share."""
