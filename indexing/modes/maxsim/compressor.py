"""Turning token vectors into codes, on whichever device holds them. `codes.py` describes the result."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.linalg import vecdot

from lateshard.indexing.core.errors import ModelError
from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.core.vectors import NO_TOKEN
from lateshard.indexing.models.memory import is_out_of_memory
from lateshard.indexing.modes.maxsim.adding import gather
from lateshard.indexing.modes.maxsim.centroids import Centroids
from lateshard.indexing.modes.maxsim.clustering import (
    as_tensor,
    from_stored,
    is_gpu,
    nearest,
)
from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.modes.maxsim.codes import Codes
from lateshard.indexing.modes.maxsim.finder import Finder
from lateshard.indexing.modes.maxsim.fixed_point import BLOCK, ROW_ZERO, residual_gain, residual_levels
from lateshard.indexing.modes.maxsim.integers import to_rows

log = logging.getLogger("lateshard.maxsim")

_CLOSE = 0.35
"""No vector is an outlier whose squared distance from its centroid is under this share of its squared length.
A codebook that was trained on a few like vectors has too low a limit to go by."""
_PARENTS_TRIED = 4
_LEAST_EXPLAINED = 0.1
"""A vector that its own token's centroids explain less of than this tries the others too, so that token ids
which mean nothing cannot hide a document."""
_CPU_VECTORS_AT_ONCE = 1 << 15
_GPU_VECTORS_AT_ONCE = 1 << 17
_CACHED_VALUES = 1 << 17
"""Quantising makes many passes over its vectors, so a CPU takes as few as stay in its cache."""
ALONG_WEIGHT = 8.0
"""How much more an error along a vector costs than one across it. The query vectors that a vector is the
best match for point its way, so that is where errors change scores (as in ScaNN: Guo et al., 2020)."""


class Compressor:
    """It adds the centroids that its vectors lack, and uses them for later ones."""

    def __init__(self, codebook: Codebook, bits: int, device: str, added: Sequence[Centroids] = ()) -> None:
        """`added` has centroids that earlier writes have added to this codebook."""
        self._bits = bits
        self._width = codebook.width
        self._device = device
        self._mean, self._basis = (as_tensor(array).to(device) for array in (codebook.mean, codebook.basis))
        self._parents = from_stored(as_tensor(codebook.parents), as_tensor(codebook.parent_scales)).to(device)
        self._error_limits = torch.tensor(codebook.error_limits, dtype=torch.float32, device=device)
        self._finder = Finder(codebook, added, device)
        self._gain = residual_gain(codebook.width)
        self._at_once = _GPU_VECTORS_AT_ONCE if is_gpu(device) else _CPU_VECTORS_AT_ONCE
        self._quantised_at_once = _GPU_VECTORS_AT_ONCE if is_gpu(device) else _CACHED_VALUES // codebook.width

        # Levels are whole numbers, so the bounds between them lie on halves. A table of halves spares a search.
        levels = residual_levels(bits, codebook.width)
        halves = (np.arange(-2 * ROW_ZERO, 2 * ROW_ZERO) + 0.5) / 2
        numbers = np.searchsorted((levels[1:] + levels[:-1]) / 2, halves)
        self._level_numbers = torch.tensor(numbers, dtype=torch.uint8, device=device)
        self._level_values = torch.tensor(levels[numbers], device=device)

    def _nearest_through_parents(self, stored: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        tried = nearest(stored, self._parents, _PARENTS_TRIED)
        found = self._finder.nearest(
            stored.repeat(tried.shape[1], 1), tried.T.flatten(), lambda each: each.by_parent
        )
        numbers, nearness = (column.view(-1, len(stored)) for column in found)
        best = nearness.argmax(0, keepdim=True)
        return numbers.gather(0, best)[0], nearness.gather(0, best)[0]

    def _assign(self, stored: torch.Tensor, token_ids: torch.Tensor, pooled: bool) -> torch.Tensor:
        own_token = token_ids.masked_fill(token_ids == NO_TOKEN, NO_TOKEN - 1)  # NO_TOKEN is not a group.
        numbers, nearness = self._finder.nearest(stored, own_token, lambda each: each.by_token)
        # Twice the nearness is how much of a vector's squared length its centroid accounts for.
        squares = stored.norm(dim=1).square()
        # A pooled vector's token id names only one of its words, so its limit lies halfway to that for no id.
        unnamed = (token_ids == NO_TOKEN).float().clamp(min=0.5 * pooled)
        limits = (_CLOSE * squares).maximum(self._error_limits[0].lerp(self._error_limits[1], unnamed))
        # An outlier stays with its token, where a query for that token is sure to look.
        settled = (token_ids != NO_TOKEN) & (squares - 2 * nearness > limits)
        strangers = (~settled & (2 * nearness < _LEAST_EXPLAINED * squares)).nonzero()[:, 0]
        if len(strangers):
            others, their_nearness = self._nearest_through_parents(stored[strangers])
            numbers[strangers] = numbers[strangers].where(nearness[strangers] > their_nearness, others)
            nearness[strangers] = nearness[strangers].maximum(their_nearness)
        outliers = (squares - 2 * nearness > limits).nonzero()[:, 0]
        if len(outliers):
            numbers[outliers] = self._add(stored[outliers], token_ids[outliers], limits[outliers])
        return numbers

    def _add(self, stored: torch.Tensor, token_ids: torch.Tensor, limits: torch.Tensor) -> torch.Tensor:
        """Add centroids for some vectors, and give the number of each one's."""
        # Where there is no token id, the nearest parent stands in for it.
        groups = token_ids.where(token_ids != NO_TOKEN, NO_TOKEN - nearest(stored, self._parents)[:, 0])
        centroids, numbers = gather(*(each.cpu().numpy() for each in (stored, groups, limits)))
        tokens = np.empty(len(centroids), np.int64)
        tokens[numbers] = token_ids.cpu().numpy()
        parent_of = nearest(torch.from_numpy(centroids).to(self._device), self._parents)[:, 0].cpu().numpy()
        first = self._finder.add(Centroids(*to_rows(centroids), tokens, parent_of.astype(np.uint16)))
        return torch.from_numpy(first + numbers).to(self._device)

    def _pack(self, levels: torch.Tensor) -> torch.Tensor:
        """Four bytes at a time: no level's bits leave its byte."""
        planes = levels.view(torch.int32).view(len(levels), self._width // BLOCK, 8 // self._bits, self._bits)
        packed = planes[:, :, 0]
        for plane in range(1, 8 // self._bits):
            packed = packed | planes[:, :, plane] << plane * self._bits
        return packed.contiguous().view(torch.uint8).flatten(1)

    def _quantise(self, stored: torch.Tensor, numbers: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each residual's scale, and its packed levels."""
        residuals = stored - self._finder.vectors(numbers)
        to_halves = 2 * self._gain * self._width**0.5 / residuals.norm(dim=1, keepdim=True).clamp(min=1e-30)
        halves = (residuals * to_halves).add_(2 * ROW_ZERO).clamp_(0, 4 * ROW_ZERO - 1).int().flatten()
        values = self._level_values.index_select(0, halves).view_as(stored)
        levels = self._level_numbers.index_select(0, halves).view_as(stored)

        # The scale that minimises |error|^2 + ALONG_WEIGHT * (error . direction)^2.
        length = stored.norm(dim=1).clamp(min=1e-30)
        values_along, residuals_along = vecdot(values, stored) / length, vecdot(residuals, stored) / length
        agreement = vecdot(values, residuals) + ALONG_WEIGHT * values_along * residuals_along
        scales = agreement / (values.norm(dim=1).square() + ALONG_WEIGHT * values_along.square()).clamp(min=1)
        return scales.clamp(min=0).bfloat16(), self._pack(levels)

    def _compress(
        self, vectors: torch.Tensor, token_ids: torch.Tensor, pooled: bool
    ) -> dict[str, torch.Tensor]:
        vectors = vectors.to(self._device)
        stored = (vectors - self._mean).float() @ self._basis
        numbers = self._assign(stored, token_ids.to(self._device), pooled)
        parts = map(
            self._quantise, stored.split(self._quantised_at_once), numbers.split(self._quantised_at_once)
        )
        scales, residuals = (torch.cat(column) for column in zip(*parts, strict=True))
        columns = {"centroids": numbers.int(), "scales": scales.view(torch.uint16), "residuals": residuals}
        columns["subcentroids"] = self._finder.subcentroids(stored, numbers)
        return columns | {"lengths": torch.linalg.vector_norm(vectors, dim=1, dtype=torch.float32)}

    def compress(
        self, vectors: torch.Tensor, token_ids: torch.Tensor, offsets: np.ndarray, pooled: bool = False
    ) -> Codes:
        """Codes for chunks that start at these offsets. Of the vectors, only the outliers leave the device."""
        parts: list[dict[str, np.ndarray]] = []
        done = 0
        while done < len(vectors) or not parts:
            batch = slice(done, done + self._at_once)
            try:
                columns = self._compress(vectors[batch], token_ids[batch], pooled)
            except (MemoryError, RuntimeError) as error:
                self._shrink(error, len(vectors[batch]))
                continue
            parts.append({name: values.cpu().numpy() for name, values in columns.items()})
            done = batch.stop
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        longest, filled = np.zeros(len(offsets) - 1, np.float32), np.diff(offsets) > 0
        longest[filled] = np.maximum.reduceat(joined.pop("lengths"), offsets[:-1][filled])
        joined["centroids"], added = self._finder.added(joined["centroids"])
        return Codes(Ragged(offsets, joined), longest, added)

    def _shrink(self, error: Exception, count: int) -> None:
        if not is_out_of_memory(error):
            raise error
        if count <= 1:
            raise ModelError("There is not enough memory to compress vectors. Use fewer workers.") from error
        self._at_once = count // 2
        log.warning("Out of memory: going on compressing %d vectors at a time", self._at_once)

    def compress_rows(self, rows: Ragged) -> Codes:
        """Codes for rows of `vectors` and `token_ids`. Any other column stays."""
        columns = dict(rows.columns)
        vectors, token_ids = (as_tensor(columns.pop(name)) for name in ("vectors", "token_ids"))
        codes = self.compress(vectors, token_ids, rows.offsets, pooled="places" in columns)
        return replace(codes, vectors=Ragged(rows.offsets, columns | codes.vectors.columns))
