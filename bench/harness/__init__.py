"""Code that several benchmarks or peers share."""
