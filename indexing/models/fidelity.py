"""The check, at a model's first use, that lateshard's encoders give what the model's own library gives."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.core.errors import ModelError
from lateshard.indexing.models.backends import Backends, Compute
from lateshard.indexing.models.checkpoint import Checkpoint
from lateshard.indexing.models.config import Role
from lateshard.indexing.models.maxsim import MaxSimEncoder
from lateshard.indexing.models.revisions import explained
from lateshard.indexing.models.splade import SpladeEncoder

if TYPE_CHECKING:
    from lateshard.indexing.models.reference import Example

T = TypeVar("T")

TOLERANCE = 2e-4
"""Rounding in fp32, which differs with a batch's shape, comes to about a hundredth of this."""


class _Uncompiled(Backends):
    """Torch alone. Each quicker form is compared with that when it is made."""

    def _compiled(self, name: str, make: Callable[[Path], None], load: Callable[[Path], T]) -> None:
        return None


def check_faithful(checkpoint: Checkpoint, examples: Mapping[Role, Sequence["Example"]]) -> None:
    backends = _Uncompiled(checkpoint, Compute("cpu", None, "fp32"))
    for role, expected in examples.items():
        with explained(checkpoint.pin.name):
            difference = _difference(backends, role, expected)
        if difference:
            raise ModelError(
                f"Cannot use the model {checkpoint.pin.name!r}: lateshard does not encode a {role} as "
                f"sentence-transformers does. {difference} Name another model, or encode with "
                "sentence-transformers and index your own vectors."
            )


def _difference(backends: Backends, role: Role, expected: Sequence["Example"]) -> str | None:
    checkpoint, texts = backends.checkpoint, [example.text for example in expected]
    tokenizer = checkpoint.query_tokenizer if role == "query" else checkpoint.document_tokenizer
    for example, ids in zip(expected, tokenizer.query_inputs(texts), strict=True):
        if ids.tolist() != example.ids:
            ours, theirs = (" ".join(tokenizer.names(each)) for each in (ids, example.ids))
            return (
                f"Its tokens are {ours!r:.200} and the library's {theirs!r:.200}, "
                "as when a checkpoint has a chat template."
            )
    if checkpoint.kind == "maxsim":
        outputs = _token_vectors(backends, role, texts)
    else:
        outputs = _term_weights(backends, role, texts, len(expected[0].output))
    for (text, _, wanted), output in zip(expected, outputs, strict=True):
        if output.shape != wanted.shape:
            return (
                f"For {text!r:.50} its vectors have the shape {output.shape}, the library's {wanted.shape}."
            )
        if not np.allclose(output, wanted, rtol=TOLERANCE, atol=TOLERANCE):
            return f"For {text!r:.50} their values differ by {np.abs(output - wanted).max():.2g}."
    return None


def _token_vectors(backends: Backends, role: Role, texts: list[str]) -> list[np.ndarray]:
    encoder = MaxSimEncoder(backends, backends.checkpoint.document_tokenizer.framing.max_tokens)
    if role == "query":
        return encoder.encode_queries(texts)
    found: dict[int, Any] = {}
    for batch in encoder.encode_documents([Passage("", text) for text in texts]):
        found.update(zip(batch.rows.tolist(), batch.vectors.split(batch.lengths.tolist()), strict=True))
    return [found[row].numpy() for row in range(len(texts))]


def _term_weights(backends: Backends, role: Role, texts: list[str], width: int) -> list[np.ndarray]:
    encoder = SpladeEncoder(backends, backends.checkpoint.document_tokenizer.framing.max_tokens)
    if role == "query":
        vectors = encoder.encode_queries(texts)
    else:
        rows = encoder.encode_documents([Passage("", text) for text in texts])
        terms, weights = (np.split(rows[column], rows.offsets[1:-1]) for column in ("terms", "weights"))
        vectors = list(zip(terms, weights, strict=True))
    return [np.bincount(terms, weights, width) for terms, weights in vectors]
