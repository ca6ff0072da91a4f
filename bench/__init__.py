"""Benchmarks: `pytest bench/ --benchmark-json out.json`."""
