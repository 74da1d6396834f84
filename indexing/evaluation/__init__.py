"""Measuring quality and speed on a user's own queries."""
