"""Cutting a document into overlapping chunks that fit the models.

A cut depends only on the text of its own chunk. Of the best kind of boundary in the chunk's last part, it
takes the one whose preceding characters hash highest. After an edit the old and the new cuts therefore soon
meet, and agree from there on.
"""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol
from zlib import crc32

import numpy as np

log = logging.getLogger("lateshard.chunking")

Span = tuple[int, int]

LEAST_FILL = 0.6
"""A chunk uses this share of its room before it may end."""
LONGEST_TOKEN = 100
"""In characters. Text longer than this many times a limit is taken not to fit, without being tokenised."""
LONG_TITLE = 1024
"""In characters. What is beyond this is not copied for each chunk."""
BLOCK = 1 << 16
"""Characters measured at a time."""
REMEMBERED = 1 << 18
"""How many words' token counts a chunker keeps."""

BOUNDARIES = [
    re.compile(r"\S(?=[^\S\n]*+\n[^\S\n]*+\n|\u2029)"),  # paragraph
    re.compile(r"[.!?][\"'”’)\]]{0,3}(?=\s)|[。！？｡．][。！？」』）】”]{0,3}+"),  # sentence
    re.compile(r"\S(?=[^\S\n]*+[\n\r\u2028])"),  # line
    re.compile(r"\S(?=\s)|[、，]"),  # word, or Japanese clause
    re.compile(r"[^\w\s]|[ぁ-ゖ](?=[ァ-ヺ一-鿿])"),  # punctuation, or the likely end of a Japanese phrase
]
"""Where a chunk may end, best first: each match ends at a boundary."""

_PIECE = re.compile(r"\s*[^\s。、]{0,20}[。、]?")
_COUNTED_AT_ONCE = 2048
"""A tokenizer holds some kilobytes for each text until it has done them all."""
_VISIBLE = re.compile(r"\S")
_CJK = "\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
_WORD = re.compile(f"[{_CJK}]|[^\\s{_CJK}]+")


class Passage(NamedTuple):
    """A chunk's text, with the title of its document."""

    title: str
    text: str

    @property
    def joined(self) -> str:
        """What a model reads."""
        return f"{self.title} {self.text}".strip()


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
    ends = _boundaries(title, LONG_TITLE - LONGEST_TOKEN, LONG_TITLE, BOUNDARIES[3:])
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

    def __init__(self, counters: Sequence[Counter], limit: int, overlap: int) -> None:
        self._counters = counters
        self._limit = limit
        self._overlap = overlap
        self._has_warned = False
        self._known_costs: dict[str, int] = {}

    def chunk_many(self, titles: Sequence[str], texts: Sequence[str]) -> list[list[Span]]:
        passages = [Passage(title, text) for title, text in zip(titles, texts, strict=True)]
        short = {row: passage.joined for row, passage in enumerate(passages) if self._may_fit(passage)}
        joined = list(short.values())
        runs = (joined[start : start + _COUNTED_AT_ONCE] for start in range(0, len(joined), _COUNTED_AT_ONCE))
        lengths = [length for run in runs for length in self._input_lengths(run)]
        whole = {row for row, length in zip(short, lengths, strict=True) if length <= self._limit}
        return [self._chunk(passage, row in whole) for row, passage in enumerate(passages)]

    def _may_fit(self, passage: Passage) -> bool:
        characters = len(passage.title) + len(passage.text)
        return characters <= self._limit * LONGEST_TOKEN and len(passage.text.split()) <= self._limit

    def _input_lengths(self, texts: Sequence[str]) -> list[int]:
        return np.max([counter.count_inputs(texts) for counter in self._counters], axis=0).tolist()

    def _length(self, title: str, text: str = "") -> int:
        joined = [Passage(title, text).joined]
        return max(counter.count_inputs(joined)[0] for counter in self._counters)

    def _chunk(self, passage: Passage, fits: bool) -> list[Span]:
        title, text = passage
        if not fits:
            self._warn_if_partly_unread(title)
        if not _VISIBLE.search(text):
            return [(0, 0)] if _VISIBLE.search(title) else []
        if fits:
            return [(0, len(text))]
        # A title may take half of the room that the markers leave.
        share = (self._limit + self._length("")) // 2
        prefix = shorten_title(title, share, self._length)
        spans = self._split(prefix, text)
        # A title that cannot go whole before each chunk also gets a chunk to itself.
        return spans if prefix == title else [(0, 0), *spans]

    def _warn_if_partly_unread(self, title: str) -> None:
        if self._has_warned or self._length(title[: self._limit * LONGEST_TOKEN]) <= self._limit:
            return
        self._has_warned = True
        log.warning(
            "The title that starts %r is longer than a chunk of %d tokens, so a model reads only its start. "
            "Move the rest into the text, or raise --chunk-tokens.",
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

    def _split(self, title: str, text: str) -> list[Span]:
        ruler = _Ruler(text, self._costs)
        room = max(1, self._limit - self._length(title))
        overlap = min(self._overlap, room // 2)
        last = len(text.rstrip())
        spans: list[Span] = []
        start = _next_visible(text, 0)
        while True:
            covered = spans[-1][1] if spans else 0
            end = self._end(title, text, ruler, start, room, last)
            if end > covered:
                spans.append((start, end))
                if end == last:
                    return spans
                start = _start_after(text, ruler, spans[-1], overlap)
            else:  # The overlap alone filled the chunk.
                start = _next_visible(text, covered)

    def _end(self, title: str, text: str, ruler: "_Ruler", start: int, room: int, last: int) -> int:
        """Where the chunk from `start` ends. The ruler only estimates, so the models have the last word."""
        reach = max(start + 1, ruler.move(start, room))
        while True:
            earliest = ruler.between(start, reach, LEAST_FILL)
            end = last if reach >= last else _best_cut(text, earliest, reach)
            end = start + len(text[start:end].rstrip())
            length = self._length(title, text[start:end])
            if length <= self._limit or end == start + 1:
                return end
            reach = max(start + 1, min(end - 1, ruler.between(start, end, self._limit / length)))


class _Ruler:
    """Converts between characters and tokens in one text, from the token counts of its words."""

    def __init__(self, text: str, costs_of: Callable[[list[str]], Iterator[int]]) -> None:
        widths, costs = [np.zeros(1)], [np.zeros(1)]
        position = 0
        while position < len(text):
            pieces = _PIECE.findall(text, position, position + BLOCK)[:-1]  # The last match is empty.
            if position + BLOCK < len(text) and len(pieces) > 1:
                pieces.pop()  # The end of the block may have cut it short.
            widths.append(np.fromiter(map(len, pieces), float, len(pieces)))
            costs.append(np.fromiter(costs_of(pieces), float, len(pieces)))
            position += int(widths[-1].sum())
        self._characters = np.concatenate(widths).cumsum()
        self._tokens = np.concatenate(costs).cumsum()

    def move(self, position: int, tokens: float) -> int:
        """The position so many tokens further on, or back."""
        return self._position(self._tokens_before(position) + tokens)

    def between(self, start: int, end: int, share: float) -> int:
        """The position that has this share of a span's tokens before it."""
        tokens = self._tokens_before(end) - self._tokens_before(start)
        return max(start, self.move(start, share * tokens))

    def _tokens_before(self, position: int) -> float:
        return float(np.interp(position, self._characters, self._tokens))

    def _position(self, tokens: float) -> int:
        # The small addition keeps rounding, which depends on the distance from the start, out of the result.
        return int(np.interp(tokens, self._tokens, self._characters) + 1e-4)


def _boundaries(text: str, low: int, high: int, kinds: Sequence[re.Pattern[str]]) -> list[int]:
    """The boundaries in (low, high] of the best kind that has any."""
    for kind in kinds:
        # The patterns look a little way ahead.
        found = [match.end() for match in kind.finditer(text, low, high + 8) if match.end() <= high]
        if found:
            return found
    return []


def _best_cut(text: str, low: int, high: int) -> int:
    def rank(cut: int) -> tuple[int, int]:
        return crc32(text[max(0, cut - 24) : cut].encode("utf-8", "surrogatepass")), cut

    return max(_boundaries(text, low, high, BOUNDARIES), key=rank, default=high)


def _start_after(text: str, ruler: _Ruler, previous: Span, overlap: int) -> int:
    """Where the next chunk starts: it repeats from half to all of `overlap` tokens."""
    start, end = previous
    if overlap == 0:
        return _next_visible(text, end)
    low = max(start, ruler.move(end, -overlap) - 1)
    high = min(end, max(low + 1, ruler.move(end, -overlap / 2)))
    # When a single word is longer than the overlap, repeat less rather than a part of that word.
    found = _boundaries(text, low, high, BOUNDARIES[1:]) or _boundaries(text, low, end, BOUNDARIES[3:4])
    return _next_visible(text, found[0] if found else low + 1)


def _next_visible(text: str, position: int) -> int:
    match = _VISIBLE.search(text, position)
    return match.start() if match else len(text)
