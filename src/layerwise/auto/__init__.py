"""Trying learners in turn, and blending those that earn a place."""
