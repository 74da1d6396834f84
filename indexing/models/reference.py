"""What sentence-transformers itself makes of a few texts."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sentence_transformers.base.modules import Router

from lateshard.indexing.models.config import Role
from lateshard.indexing.models.private_transformers import route_name
from lateshard.indexing.models.trial_inputs import TEXT

_TEXTS = (
    "cat",
    "Is it a Cat, or (2) dogs?",
    "Crème  brûlée\tin 東京\n😀 ｶﾞｽ",
    TEXT,
)


class Example(NamedTuple):
    text: str
    ids: list[int]
    """With markers, and with no padding or expansion."""
    output: np.ndarray
    """Token vectors [tokens, dim], or a weight for each term of the vocabulary."""


def examples(model: Any, role: Role, positions: int) -> list[Example]:
    """`positions` is the longest input that the network can take."""
    encode = model.encode_query if role == "query" else model.encode_document
    inputs: list[list[int]] = []

    def note(_module: Any, arguments: tuple) -> None:
        features = arguments[0]
        written = features["attention_mask"].bool()
        if "query_expansion_positions" in features:
            written = written & ~features["query_expansion_positions"]
        inputs.append(features["input_ids"][written].tolist())

    # One at a time, so that no padding has a part in them.
    texts = list(_fitting(model, role, positions))
    with model[0].register_forward_pre_hook(note):
        outputs = [encode(text, show_progress_bar=False).to_dense().numpy() for text in texts]
    return [Example(*each) for each in zip(texts, inputs, outputs, strict=True)]


def route(model: Any, role: Role) -> list[Any]:
    """The modules that a query, or a document, passes through."""
    first, *rest = model
    if not isinstance(first, Router):
        return [first, *rest]
    return [*first.sub_modules[route_name(first, role)], *rest]


def prompt(model: Any, role: Role) -> str:
    return model.prompts.get(role if role in model.prompts else model.default_prompt_name) or ""


def _fitting(model: Any, role: Role, positions: int) -> Iterator[str]:
    """Texts that the library reads whole. It cuts longer ones, where lateshard makes chunks or keeps all."""
    first = route(model, role)[0]
    expansion = getattr(first, "query_expansion", None) if role == "query" else None
    limits = [first.max_seq_length, getattr(first, f"{role}_length", None), expansion and expansion["length"]]
    limit = min(filter(None, [positions, *limits]))
    for text in _TEXTS:
        while len(text) > 1 and len(first.tokenizer(prompt(model, role) + text)["input_ids"]) > limit:
            text = text[: len(text) * 4 // 5].strip()
        yield text
