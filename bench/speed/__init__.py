"""Benchmarks of the speed and memory of training, and of reading its data."""
