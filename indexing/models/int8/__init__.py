"""BERT-like networks in 8-bit arithmetic, as numba kernels for processors with AVX2."""
