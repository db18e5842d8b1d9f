"""Readers (files to arrays) and one encoder per kind of data (arrays to tensors)."""
