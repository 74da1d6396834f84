"""Telling a lack of memory from other failures."""


def is_out_of_memory(error: Exception) -> bool:
    """torch, CUDA and cuBLAS each have their own words for it."""
    signs = ("out of memory", "can't allocate memory", "CUBLAS_STATUS_ALLOC_FAILED")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)
