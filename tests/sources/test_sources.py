import gzip
import os
import pickle
import random
import threading
import uuid
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.settings import SourceOptions
from lateshard.indexing.sources import splits as sources
from lateshard.indexing.sources.splits import find_splits
from lateshard.indexing.sources.staging import stage_split
from lateshard.indexing.storage.store import Store
from tests.s3 import environment
from tests.sources.reading import jsonl, stage, texts, write


def row(id):
    return jsonl({"_id": id, "text": "x"})


FOLDERS = {
    "text": (
        {
            "a.md": "x",
            "sub/b.txt": "x",
            ".hidden.md": "x",
            ".git/c.md": "x",
            "logo.png": "x",
            "README.md": "x",
        },
        {"a.md", "sub/b.txt", "README.md"},
    ),
    "docs with settings": ({"a.md": "x", "package.json": '{"name": "x"}', "t.csv": "a,b\n1,2\n"}, {"a.md"}),
    "docs with data": ({"a.md": "x", "faq.csv": "id,text\n1,x\n"}, {"a.md", "1"}),
    "data set": ({"README.md": "x", "info.json": "[1]", "_SUCCESS": "", "data/0.jsonl": row(1)}, {"1"}),
    "beir": (
        {"corpus.jsonl": row(1), "queries.jsonl": row(2), "qrels/test.tsv": "", "a.jsonl": row(3)},
        {"1", "3"},
    ),
    "a collection among other documents": (
        {"collection.json": row(1), "queries.json": row(2), "faq.json": row(3), "guide/a.md": "x"},
        {"1", "3", "guide/a.md"},
    ),
    "ms marco with triples": (
        {"collection.tsv": "1\tx\n", "qrels.tsv": "", "triples.tsv": "2\t1\t3\n"},
        {"1"},
    ),
    "nested beir": ({"a/corpus/0.jsonl": row(1), "a/queries.jsonl": row(2), "b.jsonl": row(3)}, {"1", "3"}),
    "no file called corpus": ({"docs.jsonl": row(1), "queries.jsonl": row(2), "qrels.txt": "2 0 1 1"}, {"1"}),
    "ms marco": ({"collection.tsv": "1\tx\n", "queries.dev.tsv": "2\tx\n", "qrels.dev.tsv": ""}, {"1"}),
    "pages about corpora": ({"corpus.md": "x", "queries.md": "x"}, {"corpus.md", "queries.md"}),
}


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("kind", FOLDERS)
def test_a_folder_gives_its_documents(tmp_path, kind, remote):
    files, ids = FOLDERS[kind]
    root = f"memory://{uuid.uuid4().hex}" if remote else str(tmp_path)
    for name, content in {**files, "index/a.jsonl": row("own")}.items():
        with fsspec.open(f"{root}/{name}", "w") as file:
            file.write(content)
    assert set(texts(f"{root}/", exclude=f"{root}/index")) == ids


def test_files_left_out_are_named(tmp_path, caplog):
    write(tmp_path / "a.md", "x")
    write(tmp_path / "b.epub", "x")
    stage(tmp_path)
    assert "b.epub" in caplog.text


def test_globs_links_and_relative_paths(tmp_path, monkeypatch):
    for name in ("docs/a.md", "docs/sub/b.md", "docs/.cache/c.md", "docs/d.txt", "[1].txt"):
        write(tmp_path / name, "x")
    (tmp_path / "link").symlink_to(tmp_path / "docs")
    monkeypatch.chdir(tmp_path)
    assert set(texts("docs/**/*.md")) == {"a.md", "sub/b.md"}
    for everything in ("docs/*", "docs/**", "link"):
        assert set(texts(everything)) == {"a.md", "sub/b.md", "d.txt"}
    assert set(texts("link", exclude="docs/sub")) == {"a.md", "d.txt"}
    assert set(texts("[1].txt")) == {"[1].txt"}
    splits = find_splits(["docs/a.md", "docs/*.md"], SourceOptions())
    assert [split.paths for split in splits] == [[str(tmp_path / "docs/a.md")]]
    assert pickle.loads(pickle.dumps(splits)) == splits


def test_two_folders_do_not_collide(tmp_path):
    write(tmp_path / "en/a.md", "x")
    write(tmp_path / "ja/a.md", "y")
    with pytest.raises(InputError, match=r"en/a.md and .*ja/a.md would both get the id 'a.md'"):
        stage(tmp_path / "en", tmp_path / "ja")
    assert texts(tmp_path / "*/a.md") == {"en/a.md": "x", "ja/a.md": "y"}


@pytest.mark.parametrize(
    ("name", "message"),
    [("gone.jsonl", "does not exist"), ("*.csv", "matches no source"), ("empty", "holds no source")],
)
def test_each_source_must_hold_something(tmp_path, name, message):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=message):
        stage(write(tmp_path / "a.jsonl", row(1)), tmp_path / name)


@pytest.mark.parametrize("pattern", ["", "**/*.md"])
def test_an_unreadable_subfolder_is_an_error(tmp_path, monkeypatch, pattern):
    write(tmp_path / "a.md", "x")
    write(tmp_path / "locked/b.md", "x")
    scandir = os.scandir

    def refuse(path):  # File modes would not stop root.
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"Permission denied.*locked"):
        patch.setattr(os, "scandir", refuse)
        stage(tmp_path / pattern)


def test_web_servers_and_archives(tmp_path):
    content = random.Random(1).randbytes(1 << 20).hex()
    write(tmp_path / "a.jsonl.gz", gzip.compress(jsonl({"id": 1, "text": content}).encode(), 1))
    write(tmp_path / "b.jsonl", row(2))
    pq.write_table(pa.table({"id": [3], "text": ["x"]}), tmp_path / "c.parquet")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            found = texts(f"{url}/a.jsonl.gz?key=secret", f"{url}/b.jsonl", f"{url}/c.parquet")
            with pytest.raises(InputError, match=r"gone.csv") as raised:
                stage(f"{url}/gone.csv?key=secret")
        finally:
            server.shutdown()
    assert found == {"1": content, "2": "x", "3": "x"}
    assert "secret" not in str(raised.value)

    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("data/a.jsonl", row(4))
    for first in ("zip://data/*.jsonl", "zip://data", "zip://", "zip"):
        assert texts(f"{first}::file://{tmp_path}/a.zip") == {"4": "x"}
    assert texts(f"zip://data/*.jsonl::{tmp_path}/a.zip") == {"4": "x"}
    write(tmp_path / "plain" / "a.jsonl", row(5))
    for first in ("simplecache", "simplecache://"):
        for path in ("plain", "plain/a.jsonl", "plain/*.jsonl"):
            assert texts(f"{first}::file://{tmp_path}/{path}") == {"5": "x"}


@pytest.mark.parametrize("split_bytes", [9, 31, 100, 333])
def test_byte_ranges_lose_no_row_and_keep_line_numbers(tmp_path, monkeypatch, split_bytes):
    monkeypatch.setattr(sources, "SPLIT_BYTES", split_bytes)
    lines = [f'{{"id": {number}, "text": "{"語" * (1 + number % 7)}"}}' for number in range(1, 31)]
    lines[4], lines[11], lines[19], lines[28] = "", "{", '{"id": 20}', "}"
    path = write(tmp_path / "a.jsonl", "\r\n".join(lines))
    assert len(find_splits([path], SourceOptions())) > 2

    read = stage(path, skip_bad_rows=True)
    assert set(read.documents) == set(map(str, set(range(1, 31)) - {5, 12, 20, 29}))
    assert read.summary.rows == 26
    assert [bad.split(":")[0] for bad in read.summary.bad_rows] == [f"{path}, line {n}" for n in (12, 20, 29)]
    with pytest.raises(InputError, match="line 12: not valid JSON"):
        stage(path)


def test_a_split_file_that_changes_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "SPLIT_BYTES", 100)
    path = write(tmp_path / "a.jsonl", "".join(map(row, range(20))))
    splits = find_splits([path], SourceOptions())
    write(path, "".join(map(row, range(1, 20))))
    with pytest.raises(InputError, match="changed while"):
        stage_split(splits[1], 1, SourceOptions(), Store(tmp_path / "index"), "staging", 1)


def test_parquet_is_split_by_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "SPLIT_BYTES", 600)
    ids = [None if number == 77 else number for number in range(1, 101)]
    pq.write_table(pa.table({"id": ids, "text": ["x"] * 100}), tmp_path / "a.parquet", row_group_size=10)
    assert 1 < len(find_splits([tmp_path], SourceOptions())) < 10
    summary = stage(tmp_path, skip_bad_rows=True).summary
    assert summary.rows == 99
    assert "row 77: the id is empty" in summary.bad_rows[0]


def test_a_well_compressed_file_is_not_underestimated(tmp_path):
    noise = random.Random(1)
    content = "".join(jsonl({"id": noise.randbytes(300).hex(), "text": "x" * 6000}) for _ in range(3500))
    (split,) = find_splits(
        [write(tmp_path / "a.jsonl.gz", gzip.compress(content.encode(), 1))], SourceOptions()
    )
    assert split.size == pytest.approx(len(content), rel=0.3)


def test_sources_and_staging_on_s3(monkeypatch, request):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    from moto.server import ThreadedMotoServer
    from s3fs import S3FileSystem

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    request.addfinalizer(server.stop)
    for name, value in environment(f"http://127.0.0.1:{server.get_host_and_port()[1]}").items():
        monkeypatch.setenv(name, value)
    S3FileSystem.clear_instance_cache()
    request.addfinalizer(S3FileSystem.clear_instance_cache)

    s3 = S3FileSystem()
    s3.mkdir("corpus")
    s3.pipe("corpus/d/a.jsonl", ("".join(map(row, range(40))) + "{\n").encode())
    s3.pipe("corpus/d/b.csv.gz", gzip.compress(b"id,text\nc,x\n"))
    s3.pipe("corpus/d/sub/page.md", b"# Title")
    with s3.open("corpus/d/c.parquet", "wb") as file:
        pq.write_table(pa.table({"id": range(40, 80), "text": ["x"] * 40}), file, row_group_size=20)
    monkeypatch.setattr(sources, "SPLIT_BYTES", 400)

    index = "s3://corpus/d/index"
    read = stage("s3://corpus/d", buckets=2, store=Store(index), exclude=index, skip_bad_rows=True)
    assert set(read.documents) == {*map(str, range(80)), "c", "sub/page.md"}
    assert read.summary.bad_rows[0].startswith("s3://corpus/d/a.jsonl, line 41:")
    assert texts("s3://corpus/d/*.csv.gz") == {"c": "x"}
