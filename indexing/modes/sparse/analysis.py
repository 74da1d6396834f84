"""Text to BM25 terms. A term is stored as the 64-bit hash of its name, so shards share no vocabulary."""

import threading
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain, count
from typing import NamedTuple, TypeVar

import numpy as np
import regex
import Stemmer
from xxhash import xxh3_64_intdigest

from lateshard.indexing.chunking.chunker import LONG_TITLE
from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.ragged import Ragged, offsets_of
from lateshard.indexing.modes.sparse.stop_words import ENGLISH
from lateshard.indexing.modes.sparse.weights import merge_repeats

LANGUAGES = tuple(sorted([*Stemmer.algorithms(), "japanese", "none"]))
LONGEST_WORD = 64  # Anything longer is neither stemmed nor remembered.
REMEMBERED = 1 << 17
ABRIDGED = " "
"""The term of a chunk that has only the start of its title. No text gives it, and it adds to no length."""
T = TypeVar("T")

# Scripts that do not put spaces round each word, with the marks that lengthen or repeat a character.
_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー〆"
_UNSPACED = rf"[[{_SCRIPTS}]&&[\p{{L}}\p{{N}}\p{{M}}]]"
_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_SCRIPTS}]]"
_JOINER = r"(?:_++|[-.])"
_SUFFIX = rf"(?:\+\+|#)(?!{_LETTER})"  # C++, F#
_WORD = regex.compile(rf"{_LETTER}++", regex.V1)
_TOKEN = regex.compile(rf"({_UNSPACED}++)|{_LETTER}++(?:{_JOINER}{_LETTER}++)*+(?:{_SUFFIX})?", regex.V1)
_IDENTIFIER_SIGN = regex.compile(r"[\d_.+#]")
_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}--\u200b]", regex.V1)
_MARK = r"[\p{M}\p{Grapheme_Extend}]"
_PILED_MARKS = regex.compile(rf"({_MARK}{{30}}){_MARK}+")  # Normalising a pile takes quadratic time.
_GRAPHEME = regex.compile(rf"(?s).(?:{_MARK}|[\p{{Default_Ignorable_Code_Point}}\u1160-\u11ff])*+")


def fold(text: str) -> str:
    """One spelling for all widths and cases: `ＥＲＲ‐4012` becomes `err-4012`."""
    if text.isascii():
        return text.lower()
    visible = _PILED_MARKS.sub(r"\1", _INVISIBLE.sub("", text))
    folded = unicodedata.normalize("NFKC", visible).casefold()
    return unicodedata.normalize("NFKC", folded).replace("\u2010", "-")


def term_hash(name: str) -> int:
    return xxh3_64_intdigest(name.encode())


def _is_identifier(token: str) -> bool:
    """Several words joined as prose does not join them: `err-4012` and `os.path`, but not `well-known`."""
    return not _WORD.fullmatch(token) and bool(_IDENTIFIER_SIGN.search(token))


class _Piece(NamedTuple):
    """The terms of some text between spaces."""

    terms: tuple[int, ...]
    telling: tuple[int, ...]
    """Those that count in a query and towards a chunk's length."""


class _Memory(dict[str, T]):
    """Pieces that were analysed before, up to a limit. A hit costs one dictionary look-up."""

    def __init__(self, analyse: Callable[[str], T]) -> None:
        self._analyse = analyse

    def __missing__(self, text: str) -> T:
        piece = self._analyse(text)
        if len(self) >= REMEMBERED:
            self.clear()
        if len(text) <= LONGEST_WORD:
            self[text] = piece
        return piece


class Analyzer:
    """Cuts text into terms. Safe to share between threads."""

    def __init__(self, language: str) -> None:
        if language not in LANGUAGES:
            raise InputError(f"Unknown language {language!r}. Choose one of: {', '.join(LANGUAGES)}.")
        # Japanese needs no stemmer, and the Latin words in it are mostly English.
        self._algorithm = "english" if language == "japanese" else language
        self._stop_words = ENGLISH if self._algorithm in ("english", "porter") else frozenset()
        self._stemmers = threading.local()
        self._pieces = _Memory(self._analyse)
        # A query's pieces are kept as bytes, which join into an array with no loop in Python.
        self._packed = _Memory(lambda piece: array("Q", self._pieces[piece].telling).tobytes())

    def count(self, texts: Sequence[str], abridged: Sequence[int] = ()) -> Ragged:
        """A row for each text: `terms`, their frequencies as `weights`, and its length as `lengths`.

        The rows in `abridged` also get the term `ABRIDGED`.
        """
        numbers: defaultdict[str, int] = defaultdict(count().__next__)
        numbered = [list(map(numbers.__getitem__, text.split())) for text in texts]
        for row in abridged:
            numbered[row].append(numbers[ABRIDGED])
        text_offsets = offsets_of([len(text) for text in numbered])
        occurrences = np.fromiter(chain.from_iterable(numbered), np.int64)

        pieces = [self._pieces[piece] for piece in numbers]
        hashes = np.fromiter(chain.from_iterable(piece.terms for piece in pieces), np.uint64)
        distinct = Ragged(offsets_of([len(piece.terms) for piece in pieces]), {"terms": hashes})
        found = distinct.take(occurrences)
        ones = np.ones(len(found["terms"]), np.uint32)
        rows = merge_repeats(found.offsets[text_offsets], found["terms"], ones)

        piece_lengths = np.array([len(piece.telling) for piece in pieces], np.int64)
        lengths = np.diff(offsets_of(piece_lengths[occurrences])[text_offsets])
        repeated = np.repeat(np.maximum(lengths, 1).astype(np.uint32), rows.lengths)
        return Ragged(rows.offsets, {**rows.columns, "lengths": repeated})

    def query_terms(self, query: str) -> np.ndarray:
        """A query's terms, repeats included. Stop words count only when it has nothing else."""
        pieces = query.split()
        telling = b"".join(map(self._packed.__getitem__, pieces))
        packed = (
            telling or array("Q", [term for piece in pieces for term in self._pieces[piece].terms]).tobytes()
        )
        return np.frombuffer(packed, np.uint64)

    def spans(self, text: str) -> list[tuple[int, str, int, int]]:
        """Each term's hash and name, and its start and end in the text as given."""
        if text.isascii():
            return [(term_hash(name), name, start, end) for name, start, end, _ in self._terms(fold(text))]
        # Folding changes lengths, so each folded character remembers the grapheme that it came from.
        graphemes = [(fold(match[0]), match.span()) for match in _GRAPHEME.finditer(text)]
        origins = [span for folded, span in graphemes for _ in folded]
        terms = self._terms("".join(folded for folded, _ in graphemes))
        return [
            (term_hash(name), name, origins[start][0], origins[end - 1][1]) for name, start, end, _ in terms
        ]

    def holds(self, text: str, term: str) -> bool:
        """Whether the text has this very word, identifier or phrase, apart from case and width."""
        return (_holds if len(text) <= LONG_TITLE else _holds_again)(text, term)

    def required(self, term: str) -> list[int]:
        """Terms that every text which `holds` this one has."""
        return sorted({term_hash(name) for name, *_ in self._terms(fold(term), identifiers=False)})

    def _analyse(self, piece: str) -> _Piece:
        if piece == ABRIDGED:
            return _Piece((term_hash(ABRIDGED),), ())
        terms = [(term_hash(name), telling) for name, _, _, telling in self._terms(fold(piece))]
        return _Piece(tuple([term for term, _ in terms]), tuple([term for term, telling in terms if telling]))

    def _terms(self, folded: str, identifiers: bool = True) -> Iterator[tuple[str, int, int, bool]]:
        """Each term's name, start and end, and whether it is telling."""
        if folded.isascii() and folded.isalnum():  # Most pieces are one plain word.
            yield self._stem(folded), 0, len(folded), folded not in self._stop_words
            return
        for token in _TOKEN.finditer(folded):
            start, end = token.span()
            if token[1]:
                for at in range(start, end):
                    is_kana = "\u3040" <= folded[at] <= "\u30ff"
                    yield folded[at], at, at + 1, not is_kana or end - start == 1
                    if at + 1 < end:
                        yield folded[at : at + 2], at, at + 2, True
                continue
            if identifiers and _is_identifier(token[0]):
                yield token[0], start, end, True
            for word in _WORD.finditer(folded, start, end):
                yield self._stem(word[0]), word.start(), word.end(), word[0] not in self._stop_words

    def _stem(self, word: str) -> str:
        if self._algorithm == "none" or len(word) > LONGEST_WORD:
            return word
        if not hasattr(self._stemmers, "own"):  # A stemmer has state, so each thread needs one.
            self._stemmers.own = Stemmer.Stemmer(self._algorithm, 0)
        return self._stemmers.own.stemWord(word)


@cache
def analyzer_for(language: str) -> Analyzer:
    """One for the whole process, so that snapshots and writes share the words that it remembers."""
    return Analyzer(language)


def _holds(text: str, term: str) -> bool:
    return _exactly(term).search(fold(text)) is not None


_holds_again = lru_cache(8)(_holds)
"""A long title is asked about for each of its document's chunks."""


@lru_cache(256)
def _exactly(term: str) -> regex.Pattern:
    """Finds a term in folded text, but not as part of a longer word, nor `v1.2` in `v1.2.3`."""
    folded = fold(term).strip()
    if not folded:
        raise InputError("A required term is blank. Give a word or an identifier, or leave it out.")
    tokens = [token for token in _TOKEN.finditer(folded) if not token[1]]
    before = after = ""
    if tokens and tokens[0].start() == 0:
        before = f"(?<!{_LETTER}{_JOINER}?)" if _is_identifier(tokens[0][0]) else f"(?<!{_LETTER})"
    if tokens and tokens[-1].end() == len(folded):
        after = f"(?!{_JOINER}?{_LETTER})" if _is_identifier(tokens[-1][0]) else f"(?!{_LETTER})"
    return regex.compile(before + r"\s+".join(map(regex.escape, folded.split())) + after, regex.V1)
