"""The forward pass, from the arrays that `conversion` makes. It needs neither torch nor transformers."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numba
import numpy as np

from lateshard.indexing.core.forking import PerProcess
from lateshard.indexing.core.private_numba import host_features
from lateshard.indexing.models.int8.lanes import LANES
from lateshard.indexing.models.int8.layers import activate, attend, keep_peaks, normalise
from lateshard.indexing.models.int8.products import aligned, as_panels, multiply, quantise
from lateshard.indexing.storage.arrays import unpack

FORM = 1
"""Raise it when the arrays or their check change, so that each model is converted again."""
PANELS_AT_ONCE = 4
"""Few enough that their codes stay in a core's own cache while the weights stream past."""
TERMS_AT_ONCE = 512


def can_run() -> bool:
    """Whether numba compiles for a processor that has the instructions which make the product quick."""
    features = host_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
    return {"+avx2", "+fma"} <= set(features.split(","))


class Int8Backend:
    """Ids and attention mask, int64 [batch, tokens], give token vectors or term weights, as in `heads`.

    Only a row's attended tokens get vectors, or its first `least_tokens` if those are more. The rest are 0.
    """

    def __init__(self, file: Path, threads: int, least_tokens: int = 0) -> None:
        self._arrays = unpack(file)  # Mapped, so that a machine's processes share one copy.
        self._threads = threads
        self._least_tokens = least_tokens
        self._helpers = PerProcess(lambda: ThreadPoolExecutor(max(1, threads - 1), "lateshard-int8"))

    def __call__(self, ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        attended = np.maximum(mask.sum(axis=1), 1)
        lengths = np.maximum(attended, min(self._least_tokens, ids.shape[1]))
        present = np.arange(ids.shape[1]) < lengths[:, None]
        starts = lengths.cumsum() - lengths
        texts = np.stack([starts, starts + attended, starts + lengths], axis=1)
        hidden = self._encode(self._embed(ids, present), texts)
        # Rounding to integers hides a value that is not finite, so it is handed on to the output here.
        spoilt = np.float32(0 if np.isfinite(hidden).all() else np.nan)
        if "decoder.codes" in self._arrays:
            return self._term_weights(hidden, texts) + spoilt
        vectors = self._token_vectors(hidden) + spoilt
        output = np.zeros((*ids.shape, vectors.shape[1]), np.float32)
        output[present] = vectors[: lengths.sum()]
        return output

    def _embed(self, ids: np.ndarray, present: np.ndarray) -> np.ndarray:
        positions = present.nonzero()[1]
        if "padding" in self._arrays:  # RoBERTa counts from after its padding token, and skips that token.
            padding = self._arrays["padding"]
            is_word = ids != padding
            positions = (is_word.cumsum(axis=1) * is_word + padding)[present]
        hidden = as_panels(self._arrays["words"][ids[present]] + self._arrays["positions"][positions])
        self._normalise("embeddings", hidden)
        return hidden

    def _encode(self, hidden: np.ndarray, texts: np.ndarray) -> np.ndarray:
        panels, width, _ = hidden.shape
        size = min(PANELS_AT_ONCE, -(-panels // self._threads))
        groups = [slice(first, first + size) for first in range(0, panels, size)]
        inputs, heads = aligned(panels, 3 * width), int(self._arrays["heads"])

        def project(layer: int, group: slice) -> None:
            self._linear(f"{layer}.inputs", hidden[group], inputs[group])

        def finish(layer: int, group: slice) -> None:
            own = hidden[group]
            mixed = aligned(len(own), width)
            mixed[-1] = 0  # The last panel may have lanes that belong to no text.
            attend(inputs, texts, heads, group.start, mixed)
            self._linear(f"{layer}.mix", mixed, own, add=True)
            self._normalise(f"{layer}.first_norm", own)
            inner = self._linear(f"{layer}.up", own)
            activate(inner)
            self._linear(f"{layer}.down", inner, own, add=True)
            self._normalise(f"{layer}.last_norm", own)

        for layer in range(int(self._arrays["layers"])):
            self._share(partial(project, layer), groups)
            self._share(partial(finish, layer), groups)
        return hidden

    def _token_vectors(self, hidden: np.ndarray) -> np.ndarray:
        if "projection.codes" in self._arrays:
            hidden = self._linear("projection", hidden)
        dim = int(self._arrays["outputs"])
        vectors = np.ascontiguousarray(hidden[:, :dim].transpose(0, 2, 1)).reshape(-1, dim)
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)

    def _term_weights(self, hidden: np.ndarray, texts: np.ndarray) -> np.ndarray:
        hidden = self._linear("transform", hidden)
        activate(hidden)
        self._normalise("transform_norm", hidden)
        codes, decoder, bias = quantise(hidden), self._arrays["decoder.codes"], self._arrays["decoder.bias"]
        weights = np.empty((len(texts), len(bias)), np.float32)

        def decode(first: int) -> None:
            terms = min(TERMS_AT_ONCE, len(bias) - first)
            logits, peaks = aligned(len(codes), terms), np.empty((len(texts), terms), np.float32)
            multiply(codes, decoder[first // LANES :], bias[first:], logits, False)
            keep_peaks(logits, texts, peaks)
            weights[:, first : first + terms] = peaks

        self._share(decode, range(0, len(bias), TERMS_AT_ONCE))
        for _ in range(int(self._arrays["logarithms"])):
            np.log1p(weights, out=weights)
        return weights[:, : int(self._arrays["outputs"])]

    def _linear(
        self, name: str, values: np.ndarray, out: np.ndarray | None = None, *, add: bool = False
    ) -> np.ndarray:
        bias = self._arrays[f"{name}.bias"]
        if out is None:
            out = aligned(len(values), len(bias))
        multiply(quantise(values), self._arrays[f"{name}.codes"], bias, out, add)
        return out

    def _normalise(self, name: str, values: np.ndarray) -> None:
        gain, shift, epsilon = (self._arrays[f"{name}.{part}"] for part in ("gain", "shift", "epsilon"))
        normalise(values, gain, shift, float(epsilon))

    def _share(self, step: Callable, items: Sequence) -> None:
        """Each thread takes the next item. This one works too, so it never waits for a helper to be free."""
        waiting = iter(items)

        def work() -> None:
            for item in waiting:
                step(item)

        helpers = [self._helpers.get().submit(work) for _ in range(min(self._threads, len(items)) - 1)]
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
