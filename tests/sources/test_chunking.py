import random
import tracemalloc
from itertools import pairwise

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from lateshard.indexing.chunking.chunker import Chunker, Passage, WordCounter
from lateshard.indexing.models.config import Framing
from lateshard.indexing.models.tokenizer import Tokenizer
from lateshard.indexing.models.vocabularies import FastVocabulary
from tests import checkpoints

WORDS = checkpoints.COMMON_WORDS.split()


def sentence(rng):
    return " ".join(rng.choices(WORDS, k=rng.randint(4, 16))).capitalize() + "."


def paragraph(rng):
    return " ".join(sentence(rng) for _ in range(rng.randint(1, 9)))


def prose(seed, paragraphs, between="\n\n"):
    rng = random.Random(seed)
    return between.join(paragraph(rng) for _ in range(paragraphs))


class Model:
    """Our tokenizer, beside the library's own as the judge of it."""

    def __init__(self, reference, folder):
        reference.save(str(folder / "tokenizer.json"))
        framing = Framing(head=[0, 1], prompt="", tail=[2], pad=0, unknown=None, max_tokens=512)
        self.reference = reference
        self.tokenizer = Tokenizer(FastVocabulary(folder / "tokenizer.json"), framing)

    def ids(self, text):
        encodable = "".join("\ufffd" if "\ud800" <= char <= "\udfff" else char for char in text)
        return self.reference.encode(encodable, add_special_tokens=False).ids


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    vocabulary = {token: number for number, token in enumerate(checkpoints.vocabulary())}
    return Model(tokenizers.BertWordPieceTokenizer(vocabulary), tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def bpe(tmp_path_factory):
    reference = tokenizers.ByteLevelBPETokenizer()
    reference.train_from_iterator([prose(0, 50)], vocab_size=400, show_progress=False)
    return Model(reference, tmp_path_factory.mktemp("bpe"))


def spans_of(chunker, text, title=""):
    return [chunk[:2] for chunk in chunker.chunk_many([title], [text])[0]]


def chunk(models, text, title="", limit=64, overlap=10):
    """The spans, once they have been checked against every promise."""
    spans = spans_of(Chunker([model.tokenizer for model in models], limit, overlap), text, title)
    assert all(before[0] <= after[0] and before[1] < after[1] for before, after in pairwise(spans))
    edges = [(0, 0), *spans, (len(text), len(text))]
    assert not any(text[before[1] : after[0]].strip() for before, after in pairwise(edges))
    for model in models:
        passages = [Passage(title, text[start:end]) for start, end in spans]
        for passage, ids in zip(passages, model.tokenizer.document_inputs(passages, limit), strict=True):
            assert len(ids) <= limit
            whole = model.ids(passage.joined)
            if len(whole) + 3 <= limit:
                assert ids[2:-1].tolist() == whole
            else:
                assert title and len(model.ids(passage.text.strip())) + 3 <= limit
    return spans


FRAGMENTS = [
    *WORDS[:6],
    " ",
    " ",
    "\n",
    "\r\n\r\n",
    "\t",
    "\u2028",
    "\x1c",
    ". ",
    "。",
    "、",
    "東京",
    "ですが",
]
FRAGMENTS += ["😀", "\ud83d", "é", "e\u0301", "\u200b", "x" * 37, "q7" * 60, "-", "[SEP]", " " * 40, "한국어"]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=120).map("".join)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(TEXTS, st.just("") | TEXTS, st.integers(12, 80), st.none() | st.floats(0, 0.5), st.integers(0, 2))
def test_any_text_is_covered_by_chunks_that_fit(bert, bpe, text, title, limit, share, which):
    chunk(
        [[bert], [bpe], [bert, bpe]][which],
        text,
        title,
        limit,
        "auto" if share is None else int(limit * share),
    )


@pytest.mark.parametrize("excess", range(-3, 3))
def test_only_a_text_over_the_limit_is_cut(bert, excess):
    text = " " + "cat " * (64 - 3 - 1 + excess)
    spans = chunk([bert], text, title="dog")
    assert spans == [(0, len(text))] if excess <= 0 else len(spans) == 2


def test_documents_without_text(bert):
    assert chunk([bert], " \n", title="A title") == [(0, 0)]
    assert chunk([bert], " \n", title=" ") == []


def test_a_long_title_is_shortened_and_gets_a_chunk_of_its_own(bert):
    title, text = "cat " * 50 + "cherry", prose(1, 5)
    first, second, *_ = chunk([bert], text, title)
    assert first == (0, 0)
    alone, prefixed = bert.tokenizer.document_inputs(
        [Passage(title, ""), Passage(title, text[: second[1]])], 64
    )
    assert "cherry" in bert.tokenizer.names(alone)
    assert bert.tokenizer.names(prefixed)[2:32] == ["cat"] * 30


def test_a_title_longer_than_a_chunk_is_reported(bert, caplog):
    chunk([bert], "dog " * 100, "cat " * 61)
    assert not caplog.records
    chunk([bert], "dog " * 100, "cat " * 62)
    assert "longer than a chunk of 64 tokens" in caplog.text


def test_chunks_end_at_sentences_and_overlap(bert):
    text = prose(2, 60)
    spans = chunk([bert], text, limit=128, overlap=20)
    assert all(text[end - 1] == "." for _, end in spans)
    repeated = [len(bert.ids(text[after[0] : before[1]])) for before, after in pairwise(spans)]
    assert min(repeated) >= 10 and max(repeated) <= 21


def test_no_overlap_repeats_nothing(bert):
    spans = chunk([bert], prose(2, 20), overlap=0)
    assert all(before[1] < after[0] for before, after in pairwise(spans))


def test_japanese_chunks_end_at_sentences(bert):
    rng = random.Random(3)
    sentences = [
        "今日は雨です。",
        "東京の会社へ電車で行きます。",
        "「猫を見ましたか？」",
        "富士山は、日本の山です！",
    ]
    text = "".join(rng.choices(sentences, k=200))
    spans = chunk([bert], text)
    assert len(spans) > 20
    assert all(text[:end].endswith(tuple(sentences)) for _, end in spans)


@pytest.mark.parametrize("between", ["\n\n", " "])
def test_an_edit_moves_few_boundaries(bert, between):
    chunker = Chunker([bert.tokenizer], 180, 30)

    def texts(text):
        return {text[start:end] for start, end in spans_of(chunker, text)}

    after_insertion = []
    for seed in range(12):
        first, second, added = prose(seed, 130, between), prose(seed + 50, 120, between), prose(seed + 99, 1)
        before = texts(between.join([first, second]))
        assert len(before) >= 100
        assert len(texts(between.join([first, second, added])) - before) <= 3
        after_insertion.append(len(texts(between.join([first, added, second])) - before))
    assert sorted(after_insertion)[6] <= 4
    assert max(after_insertion) <= 15


@pytest.mark.parametrize("unit", ["x", "ab,", "あ", "。", "\n"])
def test_100_kb_with_no_space(bert, unit):
    text = "cat" + unit * (100_000 // len(unit.encode())) + ",cherry"
    start, end = chunk([bert], text, limit=180, overlap=30)[-1]
    assert text[start:end].endswith("cherry")


def test_work_and_memory_follow_the_length_of_the_document(bert):
    class Metered(WordCounter):
        characters = 0

        def count(self, texts):
            self.characters += sum(map(len, texts))
            return super().count(texts)

        count_inputs = count

    counter, text = Metered(), prose(4, 200) * 20 + " needle"
    tracemalloc.start()
    spans = spans_of(Chunker([counter], 256, 42), text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert text[slice(*spans[-1])].endswith("needle")
    assert counter.characters < 2 * len(text)
    assert peak < 12 * len(text)


def test_without_a_model_words_and_japanese_characters_count():
    assert WordCounter().count(["two words", "東京へ go", "naïve\u3000café"]) == [2, 4, 2]
    text = prose(5, 100)
    assert spans_of(Chunker([WordCounter()], 10**9, 0), text) == [(0, len(text))]
    spans = spans_of(Chunker([WordCounter()], 50, 8), text, "a title")
    assert max(len(text[start:end].split()) for start, end in spans) == 48
