"""Measurements of speed and quality. See docs/internals/benchmarks.md.

DATA is a folder of collections, each with `corpus.jsonl.gz`, `queries.jsonl.gz` and `qrels/test.tsv`.
"""
