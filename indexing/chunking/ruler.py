"""Estimating how many tokens lie between two positions of a text."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence

import numpy as np

BLOCK = 1 << 16
"""Characters measured at a time."""

_PIECE = re.compile(r"\s*[^\s。、]{0,20}[。、]?")


class Ruler:
    """Converts between characters and tokens in one span of a text, from the token counts of its words."""

    def __init__(
        self, text: str, start: int, end: int, costs_of: Callable[[list[str]], Iterator[int]]
    ) -> None:
        widths, costs = [np.full(1, float(start))], [np.zeros(1)]
        position = start
        while position < end:
            pieces = _PIECE.findall(text, position, min(position + BLOCK, end))[
                :-1
            ]  # The last match is empty.
            if position + BLOCK < end and len(pieces) > 1:
                pieces.pop()  # The end of the block may have cut it short.
            widths.append(np.fromiter(map(len, pieces), float, len(pieces)))
            costs.append(np.fromiter(costs_of(pieces), float, len(pieces)))
            position += int(widths[-1].sum())
        self._characters = array("d", np.concatenate(widths).cumsum().tobytes())
        self._tokens = array("d", np.concatenate(costs).cumsum().tobytes())

    def move(self, position: int, tokens: float) -> int:
        """The position so many tokens further on, or back."""
        return self._position(self._tokens_before(position) + tokens)

    def between(self, start: int, end: int, share: float) -> int:
        """The position that has this share of a span's tokens before it."""
        before = self._tokens_before(start)
        return max(start, self._position(before + share * (self._tokens_before(end) - before)))

    def _tokens_before(self, position: int) -> float:
        return _interpolated(position, self._characters, self._tokens)

    def _position(self, tokens: float) -> int:
        # The small addition keeps rounding, which depends on the distance from the start, out of the result.
        return int(_interpolated(tokens, self._tokens, self._characters) + 1e-4)


def _interpolated(value: float, known: Sequence[float], wanted: Sequence[float]) -> float:
    """As `np.interp`, which takes several times as long for one value."""
    at = bisect_right(known, value)
    if at in (0, len(known)):
        return wanted[max(at - 1, 0)]
    share = (value - known[at - 1]) / (known[at] - known[at - 1])
    return wanted[at - 1] + share * (wanted[at] - wanted[at - 1])
