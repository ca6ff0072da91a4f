"""Data, roll-in policies and the training loop."""
