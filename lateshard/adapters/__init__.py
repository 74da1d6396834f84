"""Retrievers for other frameworks, over a local or a remote index."""
