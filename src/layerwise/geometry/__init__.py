"""Rows as points: fixed features, their neighbour graph, probes and clusters."""
