"""Turning token vectors into codes, on whichever device holds them. `codes.py` describes the result."""

import logging

import numpy as np
import torch
from torch.linalg import vecdot

from lateshard.indexing.encoders.memory import is_out_of_memory
from lateshard.indexing.errors import ModelError
from lateshard.indexing.maxsim.clustering import (
    as_tensor,
    best_device,
    from_stored,
    is_gpu,
    nearest,
    nearest_in_group,
)
from lateshard.indexing.maxsim.codebook import NO_TOKEN, Codebook
from lateshard.indexing.maxsim.fixed_point import BLOCK, ROW_ZERO, residual_gain, residual_levels
from lateshard.indexing.ragged import Ragged

log = logging.getLogger("lateshard.maxsim")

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
    def __init__(self, codebook: Codebook, bits: int) -> None:
        self._bits = bits
        self._width = codebook.width
        self._device = device = best_device()
        self._book = {name: as_tensor(array).to(device) for name, array in codebook.arrays().items()}
        self._gain = residual_gain(codebook.width)
        self._at_once = _GPU_VECTORS_AT_ONCE if is_gpu(device) else _CPU_VECTORS_AT_ONCE
        self._quantised_at_once = _GPU_VECTORS_AT_ONCE if is_gpu(device) else _CACHED_VALUES // codebook.width

        # Levels are whole numbers, so the bounds between them lie on halves. A table of halves spares a search.
        levels = residual_levels(bits, codebook.width)
        halves = (np.arange(-2 * ROW_ZERO, 2 * ROW_ZERO) + 0.5) / 2
        numbers = np.searchsorted((levels[1:] + levels[:-1]) / 2, halves)
        self._level_numbers = torch.tensor(numbers, dtype=torch.uint8, device=device)
        self._level_values = torch.tensor(levels[numbers], device=device)

    def _nearest(
        self, stored: torch.Tensor, groups: torch.Tensor, centroid_groups: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        return nearest_in_group(
            stored, groups, self._book["centroids"], centroid_groups, self._book["scales"]
        )

    def _nearest_through_parents(self, stored: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        tried = nearest(
            stored, from_stored(self._book["parents"], self._book["parent_scales"]), _PARENTS_TRIED
        )
        found = self._nearest(
            stored.repeat(tried.shape[1], 1), tried.T.flatten(), self._book["parent_of"].long()
        )
        numbers, nearness = (column.view(-1, len(stored)) for column in found)
        best = nearness.argmax(0, keepdim=True)
        return numbers.gather(0, best)[0], nearness.gather(0, best)[0]

    def _assign(self, stored: torch.Tensor, token_ids: torch.Tensor) -> torch.Tensor:
        own_token = token_ids.masked_fill(token_ids == NO_TOKEN, NO_TOKEN - 1)  # NO_TOKEN is not a group.
        numbers, nearness = self._nearest(stored, own_token, self._book["tokens"])
        # Twice the nearness is how much of a vector's squared length its centroid accounts for.
        strangers = (2 * nearness < _LEAST_EXPLAINED * stored.norm(dim=1).square()).nonzero()[:, 0]
        if len(strangers):
            others, their_nearness = self._nearest_through_parents(stored[strangers])
            numbers[strangers] = numbers[strangers].where(nearness[strangers] > their_nearness, others)
        return numbers

    def _pack(self, levels: torch.Tensor) -> torch.Tensor:
        """Four bytes at a time: no level's bits leave its byte."""
        planes = levels.view(torch.int32).view(len(levels), self._width // BLOCK, 8 // self._bits, self._bits)
        packed = planes[:, :, 0]
        for plane in range(1, 8 // self._bits):
            packed = packed | planes[:, :, plane] << plane * self._bits
        return packed.contiguous().view(torch.uint8).flatten(1)

    def _quantise(self, stored: torch.Tensor, numbers: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each residual's scale, and its packed levels."""
        rows, row_scales = (self._book[name].index_select(0, numbers) for name in ("centroids", "scales"))
        residuals = stored - from_stored(rows, row_scales)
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

    def _compress(self, vectors: torch.Tensor, token_ids: torch.Tensor) -> dict[str, torch.Tensor]:
        stored = (vectors.to(self._device) - self._book["mean"]).float() @ self._book["basis"]
        numbers = self._assign(stored, token_ids.to(self._device))
        parts = map(
            self._quantise, stored.split(self._quantised_at_once), numbers.split(self._quantised_at_once)
        )
        scales, residuals = (torch.cat(column) for column in zip(*parts, strict=True))
        return {"centroids": numbers.int(), "scales": scales.view(torch.uint16), "residuals": residuals}

    def compress(self, vectors: torch.Tensor, token_ids: torch.Tensor) -> dict[str, np.ndarray]:
        """The columns of `codes.py`, a row for each vector. Only these leave the device."""
        parts: list[dict[str, np.ndarray]] = []
        done = 0
        while done < len(vectors) or not parts:
            batch = slice(done, done + self._at_once)
            try:
                columns = self._compress(vectors[batch], token_ids[batch])
            except (MemoryError, RuntimeError) as error:
                self._shrink(error, len(vectors[batch]))
                continue
            parts.append({name: values.cpu().numpy() for name, values in columns.items()})
            done = batch.stop
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _shrink(self, error: Exception, count: int) -> None:
        if not is_out_of_memory(error):
            raise error
        if count <= 1:
            raise ModelError("There is not enough memory to compress vectors. Use fewer workers.") from error
        self._at_once = count // 2
        log.warning("Out of memory: going on compressing %d vectors at a time", self._at_once)

    def compress_rows(self, rows: Ragged) -> Ragged:
        """Codes for rows of `vectors` and `token_ids`. Any other column stays."""
        columns = dict(rows.columns)
        codes = self.compress(as_tensor(columns.pop("vectors")), as_tensor(columns.pop("token_ids")))
        return Ragged(rows.offsets, columns | codes)
