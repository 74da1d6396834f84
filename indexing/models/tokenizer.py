"""Text to token ids, for chunking and for every back end."""

from array import array
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from lateshard.indexing.chunking.chunker import LONG_TITLE, LONGEST_TOKEN, Passage, shorten_title
from lateshard.indexing.core.errors import InputError
from lateshard.indexing.models.config import Framing
from lateshard.indexing.models.vocabularies import Vocabulary
from lateshard.indexing.sources.document import encodable

MEMORY_BYTES = 128 << 20
"""About how much a tokenizer spends on remembering what it has tokenised."""

_ENTRY_BYTES = 160
_ID_BYTES = 4


class TokenSpan(NamedTuple):
    """Where a token lies in a passage's "text" or "title". A marker has no field, and the span (0, 0)."""

    token: str
    field: str | None
    start: int
    end: int


class Tokenizer:
    """Makes one model's inputs for queries, or for documents.

    It remembers the ids of recent words (or whole texts, where words are not independent), so that chunking
    and then encoding a text costs at most about one pass of the real tokenizer.
    """

    def __init__(self, vocabulary: Vocabulary, framing: Framing) -> None:
        self.framing = framing
        self._vocabulary = vocabulary
        self._head, self._tail = _pack(framing.head), _pack(framing.tail)
        self._known: dict[str, bytes] = {}
        self._known_bytes = 0
        self._too_long = lru_cache(maxsize=4)(self._surely_too_long)

    def count(self, texts: Sequence[str]) -> list[int]:
        return [len(ids) // _ID_BYTES for ids in self._encode(texts)]

    def count_inputs(self, texts: Sequence[str]) -> list[int]:
        markers = len(self.framing.head) + len(self.framing.tail)
        return [markers + count for count in self.count([self.framing.prompt + text for text in texts])]

    def tokens(self, text: str) -> list[int]:
        """A text's own ids, with no markers."""
        return np.frombuffer(self._encode([text])[0], np.int32).tolist()

    def names(self, ids: Sequence[int] | np.ndarray) -> list[str]:
        return [self._vocabulary.name(int(token)) for token in ids]

    def query_inputs(self, texts: Sequence[str]) -> list[np.ndarray]:
        most = self.framing.max_tokens
        if all(len(text) <= most * LONGEST_TOKEN for text in texts):
            inputs = self._inputs(texts)
            if all(len(ids) <= most for ids in inputs):
                return inputs
        raise InputError(f"The query is longer than the model's limit of {most} tokens. Shorten it.")

    def document_inputs(self, passages: Sequence[Passage], limit: int) -> list[np.ndarray]:
        """Only a preamble is ever shortened, to keep an input within `limit` tokens."""
        longest = min(limit * LONGEST_TOKEN, LONG_TITLE)  # A longer title is fitted for one chunk at a time.
        inputs = self._inputs([each.joined if len(each.preamble) <= longest else "" for each in passages])
        for row, ids in enumerate(inputs):
            if len(ids) > limit or len(passages[row].preamble) > longest:
                inputs[row] = self._inputs([self._fitted(passages[row], limit).joined])[0]
            if len(inputs[row]) > self.framing.max_tokens:
                raise InputError(
                    f"A text of {len(inputs[row])} tokens is longer than the model's limit of "
                    f"{self.framing.max_tokens}. Cut it into chunks first."
                )
        return inputs

    def spans(self, passage: Passage, limit: int) -> list[TokenSpan]:
        """One for each token of the passage's input."""
        title, text = passage = self._fitted(passage, limit)
        names = self.names(self._inputs([passage.joined])[0])
        prompt, unstripped = self.framing.prompt, f"{title} {text}"
        shift = len(unstripped) - len(unstripped.lstrip()) - len(prompt)
        found = self._vocabulary.spans(encodable(prompt + passage.joined))
        offsets = [(0, 0)] * len(self.framing.head) + found + [(0, 0)] * len(self.framing.tail)

        def locate(name: str, start: int, end: int) -> TokenSpan:
            if end <= len(prompt):
                return TokenSpan(name, None, 0, 0)
            start, end = max(start, len(prompt)) + shift, end + shift
            start = end - len(unstripped[start:end].lstrip())  # Some tokens include the space before them.
            if end <= len(title):
                return TokenSpan(name, "title", start, end)
            return TokenSpan(name, "text", max(0, start - len(title) - 1), end - len(title) - 1)

        return [locate(name, *span) for name, span in zip(names, offsets, strict=True)]

    def _fitted(self, passage: Passage, limit: int) -> Passage:
        too_long = self._too_long(passage.preamble[: limit * LONGEST_TOKEN], limit)

        def length_with(title: str) -> int:
            if len(title) >= too_long:
                return limit + 1
            return self.count_inputs([Passage(title, passage.text).joined])[0]

        return Passage(shorten_title(passage.preamble, limit, length_with), passage.text)

    def _surely_too_long(self, title: str, limit: int) -> int:
        """A length from which no start of a title fits, so that each chunk need not tokenise it to find out."""
        length = LONG_TITLE
        # More characters can give fewer tokens, but only by one word's worth.
        while length <= len(title) and self.count([title[:length]])[0] <= limit + LONGEST_TOKEN:
            length *= 2
        return length

    def _inputs(self, texts: Sequence[str]) -> list[np.ndarray]:
        bodies = self._encode([self.framing.prompt + text for text in texts])
        return [np.frombuffer(self._head + body + self._tail, np.int32) for body in bodies]

    def _encode(self, texts: Sequence[str]) -> list[bytes]:
        if self._known_bytes > MEMORY_BYTES:
            # A new dictionary, because another thread may still be reading the old one.
            self._known, self._known_bytes = {}, 0
        known = self._known
        split = list(map(self._vocabulary.independent_parts, texts))
        with suppress(KeyError):  # Usually, chunking has met every word already.
            return [b"".join(map(known.__getitem__, parts)) for parts in split]
        unseen = set(chain.from_iterable(split)).difference(known)
        smallest = dict(zip(unseen, map(self._vocabulary.smallest_parts, unseen), strict=True))
        new = list(set(chain.from_iterable(smallest.values())).difference(known))
        for start in range(0, len(new), 2048):
            parts = new[start : start + 2048]
            self._remember(known, parts, [*map(_pack, self._vocabulary.encode([*map(encodable, parts)]))])
        compound = [*unseen.difference(new)]
        self._remember(
            known, compound, [b"".join(map(known.__getitem__, smallest[each])) for each in compound]
        )
        return [b"".join(map(known.__getitem__, parts)) for parts in split]

    def _remember(self, known: dict[str, bytes], parts: list[str], packed: list[bytes]) -> None:
        known.update(zip(parts, packed, strict=True))
        self._known_bytes += sum(map(len, parts)) + sum(map(len, packed)) + _ENTRY_BYTES * len(parts)


def _pack(ids: list[int]) -> bytes:
    return array("i", ids).tobytes()
