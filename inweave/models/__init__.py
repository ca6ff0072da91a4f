"""Transformer blocks, the models built from them, and their files."""
