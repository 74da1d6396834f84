"""Cutting a document into chunks that follow its structure and fit the models."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np

from lateshard.indexing.chunking.boundaries import MARK, WORD, best_boundaries
from lateshard.indexing.chunking.cutting import Cutter
from lateshard.indexing.chunking.ruler import Ruler
from lateshard.indexing.chunking.sections import Sections, Span
from lateshard.indexing.core.settings import Overlap
from lateshard.indexing.core.spelling import spelled
from lateshard.indexing.formats.outline import NO_OUTLINE, Outline

log = logging.getLogger("lateshard.chunking")

LONGEST_TOKEN = 100
"""In characters. Text longer than this many times a limit is taken not to fit, without being tokenised."""
LONG_TITLE = 1024
"""In characters. What is beyond this is not copied for each chunk."""
REMEMBERED = 1 << 18
"""How many words' token counts a chunker keeps."""

_COUNTED_AT_ONCE = 2048
"""A tokenizer holds some kilobytes for each text until it has done them all."""
_DEEPEST_INDENT = 64
_VISIBLE = re.compile(r"\S")
_CJK = "\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
_WORD = re.compile(f"[{_CJK}]|[^\\s{_CJK}]+")


class Passage(NamedTuple):
    preamble: str
    """The document's title, and then any caption of the chunk."""
    text: str

    @property
    def joined(self) -> str:
        """What a model reads."""
        return f"{self.preamble} {self.text}".strip()


def preamble_of(title: str, caption: str) -> str:
    return f"{title}\n{caption}" if caption else title


class Chunk(NamedTuple):
    """One that is all title has the span (0, 0)."""

    start: int
    end: int
    caption: str = ""
    """The headings and the table's header that the models read with it, one on each line."""
    location: dict[str, Any] | None = None

    def passage(self, title: str, text: str) -> Passage:
        return Passage(preamble_of(title, self.caption), text[self.start : self.end])


class Counter(Protocol):
    """How one model counts tokens."""

    def count(self, texts: Sequence[str]) -> list[int]:
        """The tokens of each text by itself."""

    def count_inputs(self, texts: Sequence[str]) -> list[int]:
        """The length of each text's model input, markers included."""


class WordCounter:
    """Stands in when there is no model: a token is a word, or one Japanese or Chinese character."""

    def count(self, texts: Sequence[str]) -> list[int]:
        return [len(text.split() if text.isascii() else _WORD.findall(text)) for text in texts]

    count_inputs = count


def title_start(title: str) -> str:
    """A title, or as many of a long one's words as go with each chunk."""
    if len(title) <= LONG_TITLE:
        return title
    ends, _ = best_boundaries(title, LONG_TITLE - LONGEST_TOKEN, LONG_TITLE, (WORD, MARK))
    return title[: max(ends, default=LONG_TITLE)]


def shorten_title(title: str, limit: int, length_with: Callable[[str], int]) -> str:
    """As much of a title as keeps `length_with(title)` within a limit."""
    title = title[: limit * LONGEST_TOKEN]
    if length_with(title) <= limit:
        return title
    fits, too_long = 0, len(title)
    while too_long - fits > 1:
        middle = (fits + too_long) // 2
        if length_with(title[:middle]) <= limit:
            fits = middle
        else:
            too_long = middle
    return title[:fits]


class Chunker:
    """Makes chunks whose model input is at most `limit` tokens by every counter."""

    def __init__(self, counters: Sequence[Counter], limit: int, overlap: Overlap) -> None:
        self._counters = counters
        self._limit = limit
        self._overlap = overlap
        self._has_warned = False
        self._known_costs: dict[str, int] = {}

    def chunk_many(
        self, titles: Sequence[str], texts: Sequence[str], outlines: Sequence[Outline] | None = None
    ) -> list[list[Chunk]]:
        outlines = outlines or [NO_OUTLINE] * len(texts)
        documents = zip(titles, texts, outlines, self._fitting(map(Passage, titles, texts)), strict=True)
        return [self._chunk(*document) for document in documents]

    def _fitting(self, passages: Iterator[Passage]) -> Iterator[bool]:
        """Whether each fits a chunk. A tokenizer is much quicker for being asked about many at once."""
        while run := [*islice(passages, _COUNTED_AT_ONCE)]:
            short = {row: passage.joined for row, passage in enumerate(run) if self._may_fit(*passage)}
            lengths = dict(zip(short, self._input_lengths([*short.values()]), strict=True))
            yield from (row in lengths and lengths[row] <= self._limit for row in range(len(run)))

    def _may_fit(self, title: str, text: str) -> bool:
        limit = self._limit
        return len(title) + len(text) <= limit * LONGEST_TOKEN and len(text.split(None, limit)) <= limit

    def _input_lengths(self, texts: Sequence[str]) -> list[int]:
        return np.max([counter.count_inputs(texts) for counter in self._counters], axis=0).tolist()

    def _length(self, preamble: str, text: str = "") -> int:
        joined = [Passage(preamble, text).joined]
        return max(counter.count_inputs(joined)[0] for counter in self._counters)

    def _chunk(self, title: str, text: str, outline: Outline, fits: bool) -> list[Chunk]:
        if not fits:
            self._warn_if_partly_unread(title)
        if not _VISIBLE.search(text):
            return [Chunk(0, 0)] if _VISIBLE.search(title) else []
        if fits and outline is NO_OUTLINE:
            return [Chunk(0, len(text))]
        sections = Sections(text, outline)
        parts = sections.parts()
        if fits and len(parts) == 1 and not sections.caption(parts[0][0]):
            return [Chunk(0, len(text), "", sections.location(0, len(text)))]

        # A title and a caption may take half of the room that the markers leave.
        share = (self._limit + self._length("")) // 2
        shortened = shorten_title(title, share, self._length)
        fitted = cache(partial(self._fitted_caption, title, share))

        @lru_cache(_COUNTED_AT_ONCE)
        def caption_at(start: int) -> str:
            return fitted(*sections.caption(start)) if shortened == title else ""

        def preamble_at(start: int) -> str:
            return preamble_of(shortened, caption_at(start))

        # A title that cannot go whole before each chunk also gets a chunk to itself.
        chunks = [] if shortened == title else [Chunk(0, 0, "", sections.location(0, 0))]
        whole = self._fitting(Passage(preamble_at(start), text[start:end]) for start, end in parts)
        for part, is_whole in zip(parts, whole, strict=True):
            for start, end in [part] if is_whole else self._split(sections, part, shortened, preamble_at):
                first = self._indented(text, start, end, preamble_at)
                chunks.append(Chunk(first, end, caption_at(start), sections.location(first, end)))
        return chunks

    def _fitted_caption(self, title: str, share: int, *lines: str) -> str:
        """The outermost headings go first, and then the end of what is left."""
        kept = [line for line in lines if line != title]

        def length_with(caption: str) -> int:
            preamble = preamble_of(title, caption)
            return self._length(preamble) if len(preamble) <= LONG_TITLE else share + 1

        while len(kept) > 1 and length_with("\n".join(kept)) > share:
            del kept[0]
        return shorten_title("\n".join(kept), share, length_with) if kept else ""

    def _split(
        self, sections: Sections, part: Span, title: str, preamble_at: Callable[[int], str]
    ) -> Iterator[Span]:
        ruler = Ruler(sections.text, *part, self._costs)
        return Cutter(sections, ruler, self._limit, self._overlap, title, preamble_at, self._length).spans(
            *part
        )

    def _indented(self, text: str, start: int, end: int, preamble_at: Callable[[int], str]) -> int:
        """A chunk that starts a line keeps its indent, so that code lines up."""
        before = text[max(0, start - _DEEPEST_INDENT) : start]
        indent = len(before) - len(before.rstrip(" \t"))
        if not indent or not before[:-indent].endswith("\n"):
            return start
        fits = self._length(preamble_at(start), text[start - indent : end]) <= self._limit
        return start - indent if fits else start

    def _warn_if_partly_unread(self, title: str) -> None:
        if self._has_warned or self._length(title[: self._limit * LONGEST_TOKEN]) <= self._limit:
            return
        self._has_warned = True
        log.warning(
            spelled(
                "The title that starts %r is longer than a chunk of %d tokens, so a model reads only its start. "
                "Move the rest into the text, or raise --chunk-tokens."
            ),
            title[:40],
            self._limit,
        )

    def _costs(self, pieces: list[str]) -> Iterator[int]:
        """The tokens in each piece of a text, by the counter that finds most."""
        if len(self._known_costs) > REMEMBERED:
            self._known_costs = {}  # A new dictionary, because another thread may still be reading the old one.
        known = self._known_costs
        if new := list(set(pieces).difference(known)):
            counts = np.max([counter.count(new) for counter in self._counters], axis=0)
            known.update(zip(new, counts.clip(min=1).tolist(), strict=True))
            if max(map(len, new)) > LONGEST_TOKEN:  # A run of white space, which must not pile up here.
                self._known_costs = {}
        return map(known.__getitem__, pieces)
