"""The one training loop, and what it owns: optimiser, clock, device, precision and randomness."""
