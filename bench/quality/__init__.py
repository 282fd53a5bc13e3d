"""Benchmarks of how well the trained models score."""
