import numpy as np
import pytest
from sentence_transformers import MultiVectorEncoder

from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.models.vocabularies import align
from tests import checkpoints
from tests.models.conftest import models_for, vectors_of


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    pytest.importorskip("fugashi", reason="needs lateshard[ja]")
    return models_for(model=str(checkpoints.stanford(tmp_path_factory.mktemp("mecab"), mecab=True)))


def test_alignment_sees_through_normalisation():
    assert align("ｶﾞｽ ㍿", ["ガス", "株式", "会社"]) == [(0, 3), (4, 5), (4, 5)]
    assert align("ＣＡＴ e\u0301x", ["ca", "t", "é", "?", "x"]) == [(0, 2), (2, 3), (4, 6), (6, 6), (6, 7)]


def test_vectors_equal_sentence_transformers(models):
    reference, text = MultiVectorEncoder(models.settings.model.name, device="cpu"), "東京は雨です。"
    [found] = vectors_of(models.maxsim, [Passage("", text)])
    np.testing.assert_allclose(found, reference.encode_document(text), atol=1e-5)
    np.testing.assert_allclose(models.maxsim.encode_query(text), reference.encode_query(text), atol=1e-5)


def test_spans_are_exact(models):
    passage = Passage("東京", "　ｶﾞｽの㍿。薔薇葡萄 [UNK]猫\0ｃａｔ\ud800犬")
    spans = models.maxsim.token_spans(passage)
    assert len(spans) == len(vectors_of(models.maxsim, [passage])[0])
    shown = [(span.token, passage[span.field == "text"][span.start : span.end]) for span in spans[2:-1]]
    assert shown == [
        *[("東京", "東京"), ("ガス", "ｶﾞｽ"), ("の", "の"), ("株式", "㍿"), ("会社", "㍿"), ("。", "。")],
        *[("[UNK]", "薔薇"), ("[UNK]", "葡萄"), ("[UNK]", "[UNK]"), ("猫", "猫"), ("cat", "ｃａｔ")],
        *[("[UNK]", "\ud800"), ("犬", "犬")],
    ]


def test_chunks_fit_and_cover_the_text(models):
    text = (
        "".join(f"東京の{number}人は、電車で会社へ行きます。" for number in range(60)) + " " * 70_000 + "猫"
    )
    spans = [chunk[:2] for chunk in models.chunk("雨", text)]
    assert len(spans) > 10 and all(text[end - 1] in "。猫" for _, end in spans)
    covered = {position for span in spans for position in range(*span)}
    assert all(position in covered or char == " " for position, char in enumerate(text))
    passages = [Passage("雨", text[start:end]) for start, end in spans]
    assert max(map(len, vectors_of(models.maxsim, passages))) <= checkpoints.DOCUMENT_LENGTH
    assert models.maxsim.token_spans(passages[-1])[-2].token == "猫"
