"""Answering a query from one version: snapshot, filters, fusion and explanations."""
