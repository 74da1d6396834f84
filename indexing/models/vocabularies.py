"""The two kinds of tokenizer that checkpoints come with, behind one interface."""

import re
import threading
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

import tokenizers

from lateshard.indexing.chunking.sections import Span
from lateshard.indexing.core.forking import hold_across_forks

_ANALYSER_LOCK = threading.Lock()
"""A MeCab tagger keeps its last result in itself, and serves both queries and documents."""
hold_across_forks(_ANALYSER_LOCK)
_UNREADABLE = re.compile(r"\s{256,}|\0")
"""MeCab stops reading at a null, and counts a run of spaces in 16 bits."""
_SEPARATOR = "`"
_CONTINUATION = re.compile(r"^(##(?=.)|▁)")


class Vocabulary(Protocol):
    """A model's own way of splitting text. It adds no markers."""

    def independent_parts(self, text: str) -> list[str]:
        """Parts that, tokenised one by one, give the tokens of the whole."""

    def smallest_parts(self, part: str) -> list[str]:
        """The same for one of those. They take longer to find, and are more likely to have been seen."""

    def encode(self, texts: list[str]) -> list[list[int]]: ...

    def spans(self, text: str) -> list[Span]: ...

    def name(self, token: int) -> str: ...


class FastVocabulary:
    """Any tokenizer of the `tokenizers` library."""

    def __init__(self, file: Path) -> None:
        self._tokenizer = tokenizer = tokenizers.Tokenizer.from_file(str(file))
        tokenizer.no_truncation()
        tokenizer.no_padding()
        # BERT reads each word without regard to its neighbours, unless an added token holds a space.
        self._by_word = isinstance(
            tokenizer.pre_tokenizer, tokenizers.pre_tokenizers.BertPreTokenizer
        ) and isinstance(tokenizer.normalizer, tokenizers.normalizers.BertNormalizer)
        added = tokenizer.get_added_tokens_decoder().values()
        self._spaced = [token.content.strip().lower() for token in added if " " in token.content]
        self._added = re.compile(
            "|".join(re.escape(token.content) for token in added) or "(?!)", re.IGNORECASE
        )
        self._pieces = None
        if self._by_word:  # Punctuation is always a token by itself, and so may each Chinese character be.
            alone = r"!-/:-@\[-`{-~、。" + "一-鿿" * tokenizer.normalizer.handle_chinese_chars
            self._pieces = re.compile(f"[{alone}]|[^{alone}]+")
        self._separator = tokenizer.token_to_id(_SEPARATOR) if self._by_word and not self._spaced else None

    def independent_parts(self, text: str) -> list[str]:
        if not self._by_word or (self._spaced and any(token in text.lower() for token in self._spaced)):
            return [text]
        return text.replace("\n", " ").split(" ")

    def smallest_parts(self, part: str) -> list[str]:
        if not self._pieces or self._added.search(part):
            return [part]
        return self._pieces.findall(part)

    def encode(self, texts: list[str]) -> list[list[int]]:
        if self._separator is not None:
            # For a single word, the library spends more on the text than on the word. So join them.
            [joined] = self._encode_each([f" {_SEPARATOR} ".join(texts)])
            ends = [at for at, token in enumerate(joined) if token == self._separator]
            if len(ends) == len(texts) - 1:  # Otherwise a text holds the separator.
                return [joined[start + 1 : end] for start, end in pairwise([-1, *ends, len(joined)])]
        return self._encode_each(texts)

    def _encode_each(self, texts: list[str]) -> list[list[int]]:
        return [found.ids for found in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def spans(self, text: str) -> list[Span]:
        return self._tokenizer.encode(text, add_special_tokens=False).offsets

    def name(self, token: int) -> str:
        return self._tokenizer.id_to_token(token) or f"[{token}]"


class PythonVocabulary:
    """A transformers tokenizer that gives no offsets, such as those that use MeCab."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    def independent_parts(self, text: str) -> list[str]:
        return [text]

    def smallest_parts(self, part: str) -> list[str]:
        return [part]

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [self._tokenizer.convert_tokens_to_ids(self._tokens(text)) for text in texts]

    def spans(self, text: str) -> list[Span]:
        with _ANALYSER_LOCK:
            unknown = iter(list(self._unknown_words(_UNREADABLE.sub(" ", text))))
        surfaces = [
            next(unknown, "") if token == self._tokenizer.unk_token else _CONTINUATION.sub("", token)
            for token in self._tokens(text)
        ]
        return align(text, surfaces)

    def name(self, token: int) -> str:
        return self._tokenizer.convert_ids_to_tokens(token)

    def _tokens(self, text: str) -> list[str]:
        with _ANALYSER_LOCK:
            return self._tokenizer.tokenize(_UNREADABLE.sub(" ", text))

    def _unknown_words(self, text: str) -> Iterator[str]:
        """What each unknown token stands for, by the steps of BertJapaneseTokenizer."""
        tokenizer = self._tokenizer
        if not (hasattr(tokenizer, "word_tokenizer") and hasattr(tokenizer, "subword_tokenizer")):
            return
        by_character = tokenizer.subword_tokenizer_type == "character"
        for segment in tokenizer.tokens_trie.split(text):
            if segment == tokenizer.unk_token:
                yield segment
            elif segment not in tokenizer.added_tokens_encoder:
                for word in tokenizer.word_tokenizer.tokenize(segment):
                    for part in word if by_character else word.split():
                        if tokenizer.subword_tokenizer.tokenize(part) == [tokenizer.unk_token]:
                            yield part


def align(text: str, surfaces: list[str]) -> list[Span]:
    """Where each of a text's tokens lies in it, though a tokenizer has normalised them.

    "ｶﾞｽ ㍿" and ["ガス", "株式", "会社"] give [(0, 3), (4, 5), (4, 5)].
    """
    pieces = list(map(_fold, text))
    folded = "".join(pieces)
    origins = [position for position, piece in enumerate(pieces) for _ in piece]
    spans: list[Span] = []
    cursor = end = 0
    for surface in surfaces:
        wanted = "".join(map(_fold, surface))
        found = folded.find(wanted, cursor) if wanted else -1
        if found < 0:
            spans.append((end, end))
            continue
        cursor = found + len(wanted)
        end = origins[cursor - 1] + 1
        while end < len(text) and _is_mark(unicodedata.normalize("NFKD", text[end])[0]):
            end += 1
        spans.append((origins[found], end))
    return spans


@lru_cache(maxsize=1 << 14)
def _fold(character: str) -> str:
    """What is left of a character whichever way it is normalised: no case, width, accent or space."""
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return "".join(part for part in decomposed if not (_is_mark(part) or part.isspace()))


def _is_mark(character: str) -> bool:
    return unicodedata.combining(character) != 0
