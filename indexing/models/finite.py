"""Keeping a model's NaN and infinity out of indexes and searches."""

import math
from typing import TYPE_CHECKING

import numpy as np

from lateshard.indexing.core.errors import ModelError

if TYPE_CHECKING:
    import torch


def require_finite(output: "np.ndarray | torch.Tensor", model: str) -> None:
    """One pass and no copy: a sum is finite only if its terms are, and these are too small to overflow it."""
    if not math.isfinite(output.sum()):
        raise ModelError(
            f"The model {model!r} gave values that are not finite, so they were not used. "
            "Set LATESHARD_PRECISION=fp32 in case its values overflow, or name another model."
        )
