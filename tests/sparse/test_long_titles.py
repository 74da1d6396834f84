import json
import os
import subprocess
import sys

import pytest

import lateshard
from lateshard.indexing.chunking.chunker import LONG_TITLE, Passage, shorten_title
from lateshard.indexing.core.settings import BuildOptions
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.resolve import resolve_settings
from tests import indexes

CAPPED = """
import json, random, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
import lateshard
from tests import indexes

def peak():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1000

def work(title, text):
    first = index.upsert([{"id": "long", "title": title + " zebra", "text": text}])
    second = index.upsert([{"id": "long", "title": title + " zebra", "text": text + " The end."}])
    for mode in ("bm25", "hybrid") if models["model"] else ("bm25",):
        hits = index.search("apple cherry", 20, mode=mode, per="chunk", must=["zebra"], explain=True)
        assert hits and all(hit.explanation for hit in hits)
    assert index.search("zebra", mode="bm25", explain=True)[0].explanation[0].field == "title"
    return first.chunks_encoded, second.chunks_encoded

models = json.loads(sys.argv[2])
index = lateshard.create(sys.argv[1], **models)
work("A title", indexes.sentence(0, 2000))
before, chooser = peak(), random.Random(0)
title = " ".join("".join(chooser.choices("abcdefghijklmnop", k=5)) for _ in range(10_000))
text = " ".join(indexes.sentence(seed) for seed in range(25_000))[: 10**6]
print(json.dumps([*work(title, text), len(text), before, peak()]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps and reads memory as Linux does")
@pytest.mark.parametrize("with_models", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_60_kb_title_over_1_mb_of_text_fits_in_2_gb(tmp_path, model, splade_model, with_models):
    models = {"model": model, "splade_model": splade_model} if with_models else {"model": None}
    command = [sys.executable, "-c", CAPPED, str(tmp_path / "index"), json.dumps(models)]
    # Arrow's own allocator reserves a gigabyte that it does not use, which the cap would count.
    variables = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "MIMALLOC_ARENA_RESERVE": "0"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, second, characters, before, peak = json.loads(done.stdout)
    print(f"{first} chunks, then {second}. Peak: {before:.0f} MB before, {peak:.0f} MB after.")
    assert characters == 10**6 and second < 5 < first
    assert peak - before < (600 if with_models else 200)  # Training a codebook takes most of the 600.


@pytest.mark.parametrize("chunk_tokens", [64, 4000])
def test_any_word_of_a_long_title_finds_the_document_and_holds_for_each_chunk(tmp_path, chunk_tokens):
    """With the larger chunks, the title fits beside the text and has no chunk of its own."""
    title = " ".join(f"w{number}" for number in range(1000))
    text = indexes.sentence(1, 8000) + " zebra"
    index = lateshard.create(tmp_path / "index", model=None, chunk_tokens=chunk_tokens)
    index.upsert([{"id": "long", "title": title, "text": text}, {"id": "short", "text": "zebra okapi"}])
    index.upsert([{"id": "other", "title": title.replace("w", "v"), "text": "okapi " + text}])
    for _ in ("as written", "compacted"):
        for word in ("w0", "w500", "w999", "w998 w999"):
            assert [hit.id for hit in index.search(word)] == ["long"]
            assert [hit.id for hit in index.search("zebra", must=[word])] == ["long"]
        assert [hit.id for hit in index.search("zebra", must=["okapi"])] == ["short"]
        index.compact()


def test_an_ordinary_title_counts_in_every_chunk(tmp_path):
    title = ("apple " * LONG_TITLE)[: LONG_TITLE - 6] + " zebra"
    index = lateshard.create(tmp_path / "index", model=None, chunk_tokens=32)
    chunks = index.upsert([{"id": "a", "title": title, "text": indexes.sentence(1, 200)}]).chunks_encoded
    assert len(index.search("zebra", 1000, per="chunk")) == index.info()["chunks"] == chunks > 5


@pytest.mark.parametrize(
    "title", [indexes.sentence(2, 5000), "x" * 9000, "東京" * 3000, " " * 3000 + "cat"], ids=len
)
def test_a_model_reads_as_much_of_a_long_title_as_fits(model, title):
    models = Models(resolve_settings(BuildOptions(model=model), None))
    tokenizer, text = models.maxsim.checkpoint.document_tokenizer, "the light laptop"
    start = shorten_title(title, 64, lambda start: tokenizer.count_inputs([Passage(start, text).joined])[0])
    [ids] = tokenizer.document_inputs([Passage(title, text)], 64)
    assert ids.tolist() == tokenizer.query_inputs([Passage(start, text).joined])[0].tolist()
