"""Other engines, set up to do the same work. Each skips its benchmark, with an install hint, where it is absent."""
