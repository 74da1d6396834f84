"""Text to BM25 terms. A term is stored as the 64-bit hash of its name, so shards share no vocabulary."""

import threading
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
from lateshard.indexing.modes.sparse.folding import GRAPHEME, caseless, fold, normalized, unmarked
from lateshard.indexing.modes.sparse.stop_words import ENGLISH
from lateshard.indexing.modes.sparse.weights import merge_repeats

LANGUAGES = tuple(sorted([*Stemmer.algorithms(), "japanese", "none"]))
LONGEST_WORD = 64  # Anything longer is neither stemmed nor remembered.
REMEMBERED = 1 << 17
ABRIDGED = " "
"""The term of a chunk that has only the start of its title. No text gives it, and it adds to no length."""
WHOLE, PARTLY = 10, 3
"""A term's weight in a query, in tenths: as it is spelled there, and as a looser spelling or a part."""
T = TypeVar("T")

# Scripts that do not put spaces round each word, with the marks that lengthen or repeat a character.
_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー〆"
_UNSPACED = rf"[[{_SCRIPTS}]&&[\p{{L}}\p{{N}}\p{{M}}]]"
_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_SCRIPTS}]]"
_JOINER = r"(?:_++|[-.])"
_SUFFIX = rf"(?:\+\+|#)[0-9]*+(?!{_LETTER})"  # C++, F#, C++17
_WORD = regex.compile(rf"{_LETTER}++", regex.V1)
_TOKEN = regex.compile(rf"({_UNSPACED}++)|{_LETTER}++(?:{_JOINER}{_LETTER}++)*+(?:{_SUFFIX})?", regex.V1)
_IDENTIFIER_SIGN = regex.compile(r"[\d_.+#]")
_VERSIONED = regex.compile(r"(.*[+#])[0-9]+")
_HUMP = regex.compile(r"(?<=[\p{Ll}--ß])(?=\p{Lu})|(?<=[\p{Lu}\d])(?=\p{Lu}[\p{Ll}--ß]\p{L})", regex.V1)


def term_hash(name: str) -> int:
    return xxh3_64_intdigest(name.encode())


def _is_identifier(token: str) -> bool:
    """Several words joined as prose does not join them: `err-4012` and `os.path`, but not `well-known`."""
    return not _WORD.fullmatch(token) and bool(_IDENTIFIER_SIGN.search(token))


class _Term(NamedTuple):
    name: str
    start: int
    end: int
    weight: int
    """In a query."""
    is_counted: bool
    """Whether it adds to a chunk's length. So of two chunks, the one that has a query's own spelling comes first."""


class _Piece(NamedTuple):
    """The terms of some text between spaces."""

    terms: tuple[int, ...]
    length: int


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
        self._packed = _Memory(lambda piece: self._weighted(piece, 0))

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

        piece_lengths = np.array([piece.length for piece in pieces], np.int64)
        lengths = np.diff(offsets_of(piece_lengths[occurrences])[text_offsets])
        repeated = np.repeat(np.maximum(lengths, 1).astype(np.uint32), rows.lengths)
        return Ragged(rows.offsets, {**rows.columns, "lengths": repeated})

    def weighted_terms(self, query: str) -> np.ndarray:
        """Each of a query's terms, repeats included, and after it its weight.

        Stop words count only when it has nothing else.
        """
        pieces = query.split()
        # A sentence in capitals throughout has no acronyms.
        if query.isupper() and sum(piece.lower() in self._stop_words for piece in pieces) > 1:
            pieces = query.lower().split()
        packed = b"".join(map(self._packed.__getitem__, pieces))
        return np.frombuffer(packed or b"".join(self._weighted(piece, WHOLE) for piece in pieces), np.uint64)

    def query_terms(self, query: str) -> np.ndarray:
        return self.weighted_terms(query)[::2]

    def spans(self, text: str) -> list[tuple[int, str, int, int]]:
        """Each term's hash and name, and its start and end in the text as given."""
        if text.isascii():
            return [(term_hash(name), name, start, end) for name, start, end, *_ in self._terms(text)]
        # Normalising changes lengths, so each character remembers the grapheme that it came from.
        graphemes = [(normalized(match[0]), match.span()) for match in GRAPHEME.finditer(text)]
        origins = [span for normal, span in graphemes for _ in normal]
        terms = self._terms("".join(normal for normal, _ in graphemes))
        return [
            (term_hash(name), name, origins[start][0], origins[end - 1][1]) for name, start, end, *_ in terms
        ]

    def holds(self, text: str, term: str) -> bool:
        """Whether the text has this very word, identifier or phrase, apart from case, width and marks."""
        return (_holds if len(text) <= LONG_TITLE else _holds_again)(text, term)

    def required(self, term: str) -> list[list[int]]:
        """Every text that `holds` this term has all the terms of the first list, unless it was indexed in format 1.
        Then it has those of the last, if it spells the term alike."""
        spellings = dict.fromkeys([fold(term), caseless(normalized(term))])
        found = (
            sorted({term_hash(each.name) for each in self._terms(one, is_bare=True)}) for one in spellings
        )
        return [*filter(None, found)]

    def _analyse(self, piece: str) -> _Piece:
        if piece == ABRIDGED:
            return _Piece((term_hash(ABRIDGED),), 0)
        terms = list(self._terms(normalized(piece)))
        return _Piece(tuple([term_hash(term[0]) for term in terms]), sum([term[4] for term in terms]))

    def _weighted(self, piece: str, least: int) -> bytes:
        weights = ((term.name, max(term.weight, least)) for term in self._terms(normalized(piece)))
        return array(
            "Q", [each for name, weight in weights if weight for each in (term_hash(name), weight)]
        ).tobytes()

    def _terms(self, text: str, is_bare: bool = False) -> Iterator[_Term]:
        """Those of `normalized` text. If it `is_bare`, only its words as they are spelled."""
        if text.isascii() and text.isalnum():  # Most pieces are one plain word.
            yield from self._word(text, 0, is_bare)
            return
        for token in _TOKEN.finditer(text):
            start, end = token.span()
            if token[1]:
                for at in range(start, end):
                    is_telling = not "\u3040" <= text[at] <= "\u30ff" or end - start == 1
                    yield _Term(text[at], at, at + 1, WHOLE * is_telling, is_telling)
                    if at + 1 < end:
                        yield _Term(text[at : at + 2], at, at + 2, WHOLE, True)
                continue
            if not is_bare and _is_identifier(token[0]):
                yield _Term(caseless(token[0]), start, end, WHOLE, True)
                if stem := _VERSIONED.fullmatch(token[0]):
                    yield _Term(caseless(stem[1]), start, start + stem.end(1), PARTLY, True)
            for word in _WORD.finditer(text, start, end):
                yield from self._word(word[0], word.start(), is_bare)

    def _word(self, word: str, start: int, is_bare: bool) -> Iterator[_Term]:
        small, end = caseless(word), start + len(word)
        stem, is_telling = self._stem(small), small not in self._stop_words
        is_acronym = not is_telling and len(word) > 1 and word.isupper()
        yield _Term(stem, start, end, PARTLY if is_acronym else WHOLE * is_telling, is_telling)
        if is_acronym:
            yield _Term(word, start, end, WHOLE, False)
        if is_bare:
            return
        if (plain := unmarked(small)) != small:
            loose = self._stem(plain)
            if loose != stem:
                yield _Term(loose, start, end, PARTLY * (plain not in self._stop_words), True)
            # A stemmer may know an ending only by its marks.
            if unmarked(stem) not in (stem, loose):
                yield _Term(unmarked(stem), start, end, 0, False)
        if not word[1:].islower() and len(parts := _HUMP.split(word)) > 1:
            for part in parts:
                if len(part) > 1 and (name := fold(part)) not in self._stop_words:
                    yield _Term(self._stem(name), start, start + len(part), PARTLY, True)
                start += len(part)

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
