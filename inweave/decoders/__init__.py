"""R2T, NeighborEdit and their baselines."""
