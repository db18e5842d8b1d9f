"""The mathematics of sparse coding: exact codes, and learning their dictionary."""
