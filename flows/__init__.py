"""Prefect flows: one task for each stage of the engine."""
