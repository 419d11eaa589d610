"""What holds before and after each op. The checks and the passes share these analyses."""
