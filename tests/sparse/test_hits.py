import copy
import gc
import pickle
import shutil

import pytest

import lateshard
from lateshard.indexing.core.errors import InputError

TEXTS = ["plain", "", "東京 🙂 é", "nul \0 and \xff", "lone \ud83d\ude00 \udc80", "long " * 3000]


def documents(prefix):
    return [
        {
            "id": f"{prefix}文{number}",
            "text": f"{text} needle",
            "title": TEXTS[number - 1][:20],
            "metadata": {"note": text[:20], "big": 2**70} if number % 2 else {},
            "sparse": {1: 1.0 + number},
        }
        for number, text in enumerate(TEXTS)
    ]


def test_hits_hold_what_was_written_and_outlive_their_index(tmp_path):
    index, written = lateshard.create(tmp_path / "index", model=None), documents("a") + documents("b")
    index.upsert(written[:7])
    index.upsert(written[7:])
    assert (
        len(index.search(sparse={1: 1.0}, k=1)) == 1
    )  # One shard's text is open now, and the other's is not.
    hits = index.search(sparse={1: 1.0}, k=20)
    del index
    gc.collect()
    shutil.rmtree(tmp_path / "index")

    found = {hit.id: (hit.text, hit.start, hit.end, hit.title, hit.metadata) for hit in hits}
    assert found == {d["id"]: (d["text"], 0, len(d["text"]), d["title"], d["metadata"]) for d in written}
    assert pickle.loads(pickle.dumps(list(hits))) == copy.deepcopy(list(hits)) == hits
    assert len({id(hit.metadata) for hit in hits}) == len(hits)


def test_a_hit_is_the_same_whichever_way_it_is_read(tmp_path):
    """Those with a NUL or a long text are read apart, and the others gathered."""
    index = lateshard.create(tmp_path / "index", model=None)
    index.upsert(documents("a"))
    for hit in index.search(sparse={1: 1.0}):
        assert index.search(sparse={1: 1.0}, filter={"id": hit.id}) == [hit]


def test_remembered_options_are_still_checked(tmp_path):
    index = lateshard.create(tmp_path / "index", model=None)
    index.upsert(documents("a"))
    assert len(index.search("needle", k=1, mode="bm25")) == 1
    for options in (
        {"k": 0, "mode": "bm25"},
        {"mode": "best"},
        {"mode": ["bm25"]},
        {"mode": "maxsim"},
        {"node": "bm25"},
    ):
        with pytest.raises(InputError):
            index.search("needle", **options)
