"""Measurements of speed and quality. See docs/benchmarks.md."""
