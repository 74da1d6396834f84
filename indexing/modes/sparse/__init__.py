"""Postings and kernels shared by SPLADE and BM25, and text analysis."""
