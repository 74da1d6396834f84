"""Cutting documents into chunks that fit the models."""
