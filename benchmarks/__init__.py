"""Benchmarks: `python -m benchmarks NAME` runs one beside its peers and prints its table."""
