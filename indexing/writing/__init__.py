"""Turning documents into shards and publishing them."""
