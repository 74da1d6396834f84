"""Filters on metadata: their syntax, their stored keys, and the masks that they give."""
