"""The one training loop, and what it owns: optimiser, clock, ranks and augmentation."""
