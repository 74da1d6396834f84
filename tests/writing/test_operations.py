"""What day-to-day running does to an index: syncs, upserts, rebuilds, interruptions and copies."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lateshard
from lateshard.indexing.core.errors import InputError, LateshardError, StoreError
from lateshard.indexing.core.runner import InProcess
from lateshard.indexing.shards import changes
from lateshard.indexing.sources import staging
from lateshard.indexing.writing import chunked, codebooks, encoding, planning
from tests import indexes
from tests.indexes import sentence
from tests.writing.site import Site, counts, own_documents, records, scores, texts, without

BASE = texts(20)
ROOT = Path(__file__).parents[2]


def paragraphs(count):
    return "\n\n".join(f"{sentence(number, 25)} {sentence(-number, 20)}" for number in range(1, count + 1))


def test_only_new_text_is_encoded(site, model, splade_model):
    long = paragraphs(100)
    source = site.build(BASE | {"long": long}, model, splade_model=splade_model)
    chunks, files = site.open().info()["chunks"], site.keys()
    assert chunks >= len(BASE) + 100

    again = site.run("sync")
    assert (again.version, again.chunks_encoded, counts(again)) == (1, 0, (0, 0, 0, 21))
    assert site.keys() == files

    old = {mode: scores(site.open(), BASE["d0"], mode) for mode in ("maxsim", "splade")}
    tagged = site.run("sync", [record | {"metadata": {"year": 2025}} for record in records(source)])
    assert (tagged.chunks_encoded, counts(tagged)) == (0, (0, 21, 0, 0))
    assert {mode: scores(site.open(), BASE["d0"], mode, filter={"year": 2025}) for mode in old} == old

    assert 1 <= site.run("sync", source | {"long": f"{long}\n\n{sentence(0, 30)}"}).chunks_encoded <= 3
    assert 1 <= site.upsert(long=f"{long}\n\n{sentence('other', 30)}").chunks_encoded <= 3

    site.run("sync", source | {"long": paragraphs(1)})
    index = site.open()
    assert index.info()["chunks"] == len(BASE) + 1
    for mode in ("maxsim", "splade", "bm25"):
        assert len([span for span in scores(index, long[:200], mode) if span[0] == "long"]) == 1


def test_a_piece_gives_the_same_shard_in_slices(tmp_path, model, monkeypatch):
    monkeypatch.setattr(codebooks, "SAMPLE_VECTORS", 400)
    source = BASE | {"long": paragraphs(8)}

    def outcome(name):
        site = Site(tmp_path / name)
        site.build(source, model)
        report = site.run("sync", source | {"long": paragraphs(9), "d3": "dog", "a": "cat"})
        return report.chunks_encoded, [scores(site.open(), BASE["d0"], mode) for mode in ("maxsim", "bm25")]

    whole = outcome("whole")
    monkeypatch.setattr(chunked, "SLICE_TOKENS", 40)
    assert outcome("sliced") == (whole[0], [pytest.approx(each, abs=0.01) for each in whole[1]])


def test_a_sync_with_nothing_to_do_loads_no_model(site, model):
    site.build(BASE, shutil.copytree(model, site.source.parent / "model"))
    shutil.rmtree(site.source.parent / "model")
    script = """
import sys
from lateshard.indexing.core.runner import InProcess
from lateshard.indexing.writing.job import Job, Log, Request
from lateshard.indexing.storage.store import Store
request = Request(operation="sync", index=sys.argv[1], sources=sys.argv[2:])
print(Job(Log(Store(request.index)), request).run(InProcess()).unchanged)
print(*{"torch", "transformers", "onnxruntime"} & sys.modules.keys())
"""
    output = subprocess.check_output([sys.executable, "-c", script, site.url, site.source], text=True)
    assert output.split() == ["20"]


def test_upserted_documents_outlive_a_sync_and_a_rebuild_until_pruned(site):
    site.build(BASE)
    site.upsert(a="cat", d0=BASE["d0"])
    site.open().upsert(own_documents(1))
    for operation in ("sync", "build"):
        assert site.run(operation, without(BASE, "d0")).deleted == 0
        assert site.texts() == BASE | {"a": "cat", "v0": ""}
    assert site.open().search(vectors=own_documents(1)[0]["vectors"])[0].id == "v0"
    assert site.run("sync", prune=True).deleted == 3
    assert site.texts() == without(BASE, "d0")


def test_own_vectors_stop_a_rebuild_under_new_settings_unless_pruned(site):
    site.build(BASE)
    site.open().upsert(own_documents(2))
    with pytest.raises(InputError, match=r"2 documents .* prune=True"):
        site.run("build", bits=4)
    assert site.run("build", bits=4, prune=True).deleted == 2
    assert site.texts() == BASE


@pytest.mark.parametrize("text", ["cat", paragraphs(1) + " dog"])
def test_text_replaces_a_document_with_own_vectors(site, text):
    index, (kept, replaced) = lateshard.create(site.url, model=None), own_documents(2)
    index.upsert([kept, replaced | {"text": text}])
    index.upsert([{"id": "v1", "text": text}])
    assert [hit.id for hit in index.search(vectors=replaced["vectors"])] == ["v0"]
    assert index.search(text, mode="bm25")[0].id == "v1"


def test_a_broken_row_deletes_nothing(site):
    site.build(BASE)
    for operation in ("sync", "build"):
        indexes.write_jsonl(site.source, records(without(BASE, "d0")))
        site.source.write_text(site.source.read_text() + '{"id": "d0", "te\n')
        assert site.run(operation, skip_bad_rows=True).skipped == 1
        assert site.texts() == BASE


def test_a_title_field_that_no_row_has_is_refused(site):
    rows = [{"id": "a", "text": "cat"}, {"id": "b", "text": "dog", "name": "Rex"}]
    with pytest.raises(InputError, match=r"no title field \(looked for nmae\).*'name'"):
        site.build(rows, title_field="nmae")
    site.build(rows, title_field="name")
    site.run("upsert", {"c": "apple"})
    assert [document.title for _, document in sorted(site.documents().items())] == ["", "Rex", ""]


def test_many_buckets_give_what_one_does(site, monkeypatch):
    monkeypatch.setattr(staging, "BUCKET_BYTES", 300)
    monkeypatch.setattr(staging, "FAN_OUT", 2)
    monkeypatch.setattr(planning, "SHARD_CHUNKS", 3)
    monkeypatch.setattr(changes, "SHARDS_AT_ONCE", 1)
    site.build(BASE)
    site.upsert(a="cat")
    assert site.open().info()["shards"] > 4
    edited = without(BASE, "d0", "d1") | {"d2": "dog", "b": "apple"}
    assert counts(site.run("sync", edited)) == (1, 1, 2, 17)
    assert counts(site.run("build", without(edited, "d3"))) == (0, 0, 1, 18)
    assert site.texts() == without(edited, "d3") | {"a": "cat"}


@pytest.mark.parametrize("operation", ["build", "sync", "upsert"])
@pytest.mark.parametrize("is_folder", [False, True])
def test_swapped_index_and_source_are_refused(site, tmp_path, operation, is_folder):
    (tmp_path / "corpus").mkdir()
    site.source = tmp_path / "corpus" / "source.jsonl"
    site.build(BASE)
    files = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    with pytest.raises(LateshardError):
        indexes.run(operation, site.source.parent if is_folder else site.source, site.url)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == files


@pytest.fixture
def interrupted(site, model, monkeypatch):
    """A build of 5 pieces that failed after 2."""
    monkeypatch.setattr(planning, "piece_tokens", lambda total, context: total // 5)
    monkeypatch.setattr(codebooks, "SAMPLE_VECTORS", 200)
    write, written = encoding._write, []

    def fail_the_third(*arguments):
        written.append(arguments)
        if len(written) == 3:
            raise KeyboardInterrupt
        return write(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(encoding, "_write", fail_the_third)
        site.build(texts(60), model)
    assert site.log().tip() is None


def test_a_rerun_takes_over_finished_shards(site, interrupted, model, tmp_path):
    report = site.run("build", model=model)
    assert report.shards_reused == 2 and 0 < report.chunks_encoded <= 40
    site.sweep()
    assert site.texts() == texts(60)
    fresh = Site(tmp_path / "fresh")
    fresh.build(texts(60), model)
    assert scores(site.open(), BASE["d0"], "maxsim") == scores(fresh.open(), BASE["d0"], "maxsim")


@pytest.mark.parametrize("change", ["input", "model", "settings", "damage"])
def test_a_rerun_takes_over_nothing_that_has_changed(site, interrupted, model, tmp_path, change):
    documents, settings = texts(60), {"model": model}
    if change == "input":
        documents = {id: text.replace(".", "!") for id, text in documents.items()}
    elif change == "model":
        settings["model"] = shutil.copytree(model, tmp_path / "model")
        weights = settings["model"] / "model.safetensors"
        weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    elif change == "settings":
        settings["bits"] = 4
    else:
        for path in Path(site.url).rglob("*.shard"):
            path.chmod(0o600)
            path.write_bytes(path.read_bytes()[:-1])
    assert site.run("build", documents, **settings).shards_reused == 0
    assert site.texts() == documents


def test_a_failed_run_leaves_no_file_unless_it_finished_some_work(site):
    site.build(BASE)
    files = site.keys()
    job = site.job("sync", BASE | {"d0": "dog"})
    with pytest.raises(ZeroDivisionError):
        job.run(InProcess(), lambda name, stage: 1 / 0 if name == "write" else stage())
    assert site.keys() == files


def test_a_read_only_copy_gives_the_same_answers(site, tmp_path, model, splade_model, monkeypatch):
    site.build(BASE, model, splade_model=splade_model)
    site.upsert(a="cat")
    site.delete("d1")
    modes = ("maxsim", "splade", "bm25", "hybrid")
    answers = [site.open().search(BASE["d1"], mode=mode) for mode in modes]
    copy = Path(shutil.move(site.url, tmp_path / "copy"))
    site.source.unlink()
    files = {path: path.stat().st_mtime_ns for path in [copy, *copy.rglob("*")]}
    for path in files:
        path.chmod(0o555)
    try:
        index = lateshard.open(copy)
        assert [index.search(BASE["d1"], mode=mode) for mode in modes] == answers
        assert {path: path.stat().st_mtime_ns for path in [copy, *copy.rglob("*")]} == files
        monkeypatch.setattr("os.access", lambda path, mode: False)  # The superuser may write anywhere.
        with pytest.raises(StoreError, match="read-only"):
            index.delete(["d0"])
    finally:
        for path in files:
            path.chmod(0o755)


WRITER = """
import sys, lateshard
index, name = lateshard.open(sys.argv[1]), sys.argv[2]
print(flush=True)
sys.stdin.read()
for n in range(int(sys.argv[3])):
    report = index.upsert([{"id": f"{name}{n}", "text": "cat"}, {"id": "shared", "text": f"{name}{n}"}])
    print(report.version, f"{name}{n}")
    if n % 3 == 2:
        assert index.delete([f"{name}{n - 1}"]).deleted == 1
"""


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "each"), [("local", 15), ("s3", 3)])
def test_four_processes_lose_no_acknowledged_write(kind, each, tmp_path, request):
    site = Site(tmp_path, request.getfixturevalue("s3_url") if kind == "s3" else None)
    site.build(BASE)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    commands = [[sys.executable, "-c", WRITER, site.url, name, str(each)] for name in "wxyz"]
    writers = [subprocess.Popen(command, cwd=ROOT, **pipes) for command in commands]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    lines = []
    for writer in writers:
        with writer:
            lines += [line.split() for line in writer.stdout]
    assert [writer.returncode for writer in writers] == [0] * 4

    acknowledged = {int(version): id for version, id in lines}
    assert len(acknowledged) == 4 * each
    for version, id in acknowledged.items():
        assert site.open(version=version).get("shared").text == id
    kept = {f"{name}{n}": "cat" for name in "wxyz" for n in range(each) if n % 3 != 1}
    assert site.texts() == BASE | kept | {"shared": acknowledged[max(acknowledged)]}
