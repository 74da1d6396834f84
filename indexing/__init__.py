"""The engine: plain functions and values, with no Ray, Prefect or web framework."""
