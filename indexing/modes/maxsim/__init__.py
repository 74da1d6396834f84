"""Token vectors: the codebook, the residual codec and the search kernels."""
