"""Benchmarks of `xdl serve`."""
