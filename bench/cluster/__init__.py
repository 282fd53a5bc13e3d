"""Benchmarks of what a cluster's processes compute and send."""
