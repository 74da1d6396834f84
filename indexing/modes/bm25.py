"""Search by words, which every index has."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from typing import TYPE_CHECKING

from lateshard.indexing.modes.explanation import (
    Contribution,
    Explanation,
    Place,
    matching,
)
from lateshard.indexing.modes.mode import (
    DocumentSizes,
    Explaining,
    Query,
    VersionFiles,
)
from lateshard.indexing.modes.sparse.mode import SparseMode

if TYPE_CHECKING:
    import numpy as np

    from lateshard.indexing.chunking.chunker import Passage
    from lateshard.indexing.core.ragged import Ragged
    from lateshard.indexing.core.settings import IndexSettings
    from lateshard.indexing.modes.encoding import Chunks, Encoding
    from lateshard.indexing.modes.scorer import Selection
    from lateshard.indexing.modes.sparse.analysis import Analyzer
    from lateshard.indexing.modes.sparse.bm25_index import Bm25Index
    from lateshard.indexing.modes.sparse.census import Census, Statistics
    from lateshard.indexing.modes.sparse.scorer import SparseScorer

_STRETCH = re.compile(r".{1,16384}(?:\s|\Z)|.{16384}", re.DOTALL)
"""A title may be megabytes long, so it is analysed a stretch at a time. One ends at a space if it can."""
_CHUNKS_AT_ONCE = 4096
"""Counting takes several times the memory of its result."""


class Bm25(SparseMode["Bm25Index"]):
    name = "bm25"
    weight = 0.3
    merge_bytes = 24 << 20
    prunes = False
    has_statistics = True

    def encode(self, chunks: Chunks, encoding: Encoding) -> Ragged:
        """A document's first chunk has all of the title. The others have only the start of a long one."""
        from lateshard.indexing.chunking.chunker import Passage, title_start
        from lateshard.indexing.core.ragged import Ragged
        from lateshard.indexing.modes.sparse.analysis import analyzer_for

        def counted(first: int) -> Ragged:
            texts: list[str] = []
            abridged, run = [], slice(first, first + _CHUNKS_AT_ONCE)
            for (title, text), is_first in zip(chunks.passages[run], chunks.are_first[run], strict=True):
                shown = title if is_first else title_start(title)
                if len(shown) < len(title):
                    abridged.append(len(texts))
                texts.append(Passage(shown, text).joined)
            return analyzer_for(encoding.models.settings.language).count(texts, abridged)

        parts = [*map(counted, range(0, max(len(chunks.passages), 1), _CHUNKS_AT_ONCE))]
        return parts[0] if len(parts) == 1 else Ragged.concat(parts)

    def shares(self, sizes: DocumentSizes) -> np.ndarray:
        return sizes.title * sizes.chunks + sizes.text

    def open(self, version: VersionFiles, live: np.ndarray | None) -> Bm25Index:
        from lateshard.indexing.modes.sparse.analysis import analyzer_for
        from lateshard.indexing.modes.sparse.bm25_index import Bm25Index
        from lateshard.indexing.modes.sparse.opening import PostingFiles

        files, analyzer = PostingFiles(version, self.name), analyzer_for(version.manifest.settings.language)
        return Bm25Index(files.arrays, files.chunk_base, live, analyzer, files)

    def warm(self, opened: Bm25Index) -> None:
        import numpy as np

        from lateshard.indexing.modes.scorer import Selection
        from lateshard.indexing.modes.sparse.census import WholeCensus

        scorer = opened.scorer("warm")
        scorer.score(scorer.top(1, None, False)[0])
        opened.holders("warm")
        statistics = opened.statistics_among("warm", Selection(np.ones(scorer.windows.chunks, bool)))
        opened.scorer("warm", statistics).top(1, None, False)
        WholeCensus([], opened.analyzer)

    def censuses(self, opened: Bm25Index, known: Set[Hashable]) -> dict[Hashable, Census | None]:
        return opened.censuses(known)

    def statistics(
        self, censuses: Sequence[Census], settings: IndexSettings
    ) -> Callable[[Query], Statistics]:
        from lateshard.indexing.modes.sparse.analysis import analyzer_for
        from lateshard.indexing.modes.sparse.census import WholeCensus

        whole = WholeCensus(censuses, analyzer_for(settings.language))
        return lambda query: whole.statistics(query.text or "")

    def statistics_among(self, opened: Bm25Index, query: Query, visible: Selection) -> Statistics:
        return opened.statistics_among(query.text or "", visible)

    def joined_statistics(self, parts: Sequence[Statistics]) -> Statistics:
        chunks, lengths, frequencies = zip(*parts, strict=True)
        return type(parts[0])(sum(chunks), sum(lengths), [*map(sum, zip(*frequencies, strict=True))])

    def scorer(self, opened: Bm25Index, query: Query, statistics: Statistics | None) -> SparseScorer:
        return opened.scorer(query.text or "", statistics)

    def explain(
        self, opened: Bm25Index, asked: Explaining, chunks: Sequence[tuple[int, Passage]]
    ) -> Iterator[Explanation]:
        terms, titles = set(asked.scorer.terms.tolist()), {}
        for chunk, (title, text) in chunks:
            if title not in titles:
                titles[title] = _spelled(opened.analyzer, terms, title, "title")
            spelled = titles[title] | _spelled(opened.analyzer, terms, text, "text")
            # Folding can join neighbouring characters, as with loose Hangul letters, and then no span is exact.
            yield Explanation(
                [
                    Contribution(self.name, spelled[term][0], score, **matching(spelled[term][1]))
                    if term in spelled
                    else Contribution(self.name, "", score)
                    for term, score in asked.scorer.contributions(chunk)
                ]
            )


def _spelled(analyzer: Analyzer, terms: set[int], text: str, field: str) -> dict[int, tuple[str, Place]]:
    """The name and the first place of each of some terms that a text has."""
    spelled: dict[int, tuple[str, Place]] = {}
    for stretch in _STRETCH.finditer(text):
        for term, name, start, end in analyzer.spans(stretch[0]):
            if term in terms and term not in spelled:
                shift = stretch.start()
                spelled[term] = name, (stretch[0][start:end], field, shift + start, shift + end)
        if len(spelled) == len(terms):
            break
    return spelled
