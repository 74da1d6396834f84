import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.sources import files, json_rows
from lateshard.indexing.sources.document import Document
from tests.sources.reading import jsonl, stage, texts, write

ROWS = [
    {"id": 1, "title": "Café", "text": 'Light, "thin"; fast', "year": 2024, "price": 12.5, "new": True},
    {"id": 2, "title": "机", "text": "Tab\there,\r\nand\u2028more 🙂", "year": 2021, "price": 4.25},
]
DOCUMENTS = {
    "1": Document("1", ROWS[0]["text"], "Café", {"year": 2024, "price": 12.5, "new": True}),
    "2": Document("2", ROWS[1]["text"], "机", {"year": 2021, "price": 4.25}),
}
COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstandard.compress}


def table(**dialect):
    out = io.StringIO()
    writer = csv.DictWriter(out, ROWS[0], **dialect)
    writer.writeheader()
    writer.writerows(ROWS)
    return out.getvalue()


def parquet(rows):
    out = io.BytesIO()
    pq.write_table(rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows), out)
    return out.getvalue()


SAVED = {
    "clean.jsonl": jsonl(*ROWS),
    "windows.JSONL": "\ufeff" + jsonl(*ROWS).replace("\n", "\r\n\r\n"),
    "joined.ndjson": "".join("\ufeff" + jsonl(row) for row in ROWS),
    "array.json": "\ufeff" + json.dumps(ROWS, indent=2, ensure_ascii=False),
    "lines.json": jsonl(*ROWS),
    "wrapped.json": json.dumps({"id": "export", "tags": ["a"], "data": ROWS}),
    "keyed.json": json.dumps({row["id"]: {k: v for k, v in row.items() if k != "id"} for row in ROWS}),
    "clean.parquet": parquet(ROWS),
    "pandas.parquet.gzip": parquet([{**row, "id": float(row["id"]), "__index_level_0__": 5} for row in ROWS]),
    "clean.csv": table(),
    "clean.tsv": table(delimiter="\t"),
    "quoted.csv": "\ufeff" + table(quoting=csv.QUOTE_ALL),
    "tabs.csv": table(delimiter="\t"),
    "old-mac.csv": table(lineterminator="\r"),
    "european.csv": "sep=;\n" + table(delimiter=";").replace("12.5", "12,5").replace("True", "TRUE"),
    "header.csv": table().replace("id,title,text,year", " ID ,Title,TEXT, YEAR "),
    "report.csv": "Catalogue,,,,,\n\nMade on Monday\n" + table() + ",,,,,\n\n",
    "trailing.csv": table(lineterminator="\r\n\f").replace("\r\n\f", ",\r\n"),
    "joined.csv": table() + "\ufeff" + table(),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_table(tmp_path, name):
    read = stage(write(tmp_path / name, SAVED[name]))
    assert read.documents == DOCUMENTS
    assert read.buckets[0].table == stage(write(tmp_path / "c.jsonl", jsonl(*ROWS))).buckets[0].table


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files_are_read_whole_or_refused(tmp_path, suffix):
    members = b"".join(COMPRESSORS[suffix](jsonl(row).encode()) for row in ROWS)
    path = write(tmp_path / f"a.jsonl.{suffix}", members)
    assert stage(path).documents == DOCUMENTS
    with pytest.raises(InputError, match=f"Cannot read .*{path.name}"):
        stage(write(path, members[:-12]), skip_bad_rows=True)


@pytest.mark.parametrize("encoding", ["shift_jis", "utf-16"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,text\na.txt,表示\n"),
        ("a.jsonl", '\n{"id": "a.txt", "text": "表示"}'),
        ("a.json", '[\n{"id": "a.txt", "text": "表示"}]'),
        ("a.txt", "\n表示"),
    ],
)
def test_other_encodings_must_be_named(tmp_path, name, content, encoding):
    path = write(tmp_path / name, content.encode(encoding))
    assert texts(path, encoding=encoding)["a.txt"].strip() == "表示"
    with pytest.raises(InputError, match=f"{name}, line {2 if encoding == 'shift_jis' else 1}: .*`encoding`"):
        stage(path)
    with pytest.raises(InputError, match="Unknown encoding"):
        stage(path, encoding="klingon")


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv"])
def test_ids_stay_distinct(tmp_path, name):
    ids = [
        "007",
        7,
        "a/b c",
        "文書",
        2**63,
        2**63 + 1,
        2**64 + 1,
        -(2**63) - 1,
        "https://x.example/" + "p" * 300,
    ]
    rows = jsonl(*({"id": id, "text": "x"} for id in ids))
    content = "id,text\n" + "".join(f"{id},x\n" for id in ids) if name == "a.csv" else rows
    assert set(texts(write(tmp_path / name, content))) == set(map(str, ids))


def test_odd_json_values(tmp_path):
    rows = [{"id": "a", "text": "x\ud800y", "n": 2**70}, {"id": "b", "text": "z", "n": float("nan")}]
    assert stage(write(tmp_path / "a.jsonl", jsonl(*rows))).documents == {
        "a": Document("a", "x\ud800y", "", {"n": 2**70}),
        "b": Document("b", "z", "", {"n": None}),
    }


@pytest.mark.parametrize("block", [1, 7, 64])
def test_json_streams_across_any_block_boundary(tmp_path, monkeypatch, block):
    monkeypatch.setattr(json_rows, "_BLOCK", block)
    content = json.dumps(ROWS, indent=1)
    assert stage(write(tmp_path / "a.json", content)).documents == DOCUMENTS
    for end in range(1, len(content), 9):
        with pytest.raises(InputError, match="not valid JSON"):
            stage(write(tmp_path / "a.json", content[:end]))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text('ab ,;"\r\n\t', max_size=8), min_size=1, max_size=4), st.sampled_from(",;"))
def test_csv_agrees_with_the_standard_writer(tmp_path_factory, cells, delimiter):
    expected = {str(at): f"{cell}." for at, cell in enumerate(cells)}
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([("id", "text"), *expected.items()])
    assert texts(write(tmp_path_factory.getbasetemp() / "a.csv", out.getvalue())) == expected


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.tsv", '0\t"Quoted"\n1\t"Open\n2\tshut"\n', {"0": '"Quoted"', "1": '"Open', "2": 'shut"'}),
        ("a.tsv", '0\t"Say ""hi"""\t\n1\tid\t\n', {"0": 'Say "hi"', "1": "id"}),
        ("a.tsv", "D1\thttp://x.example\tTitle\tBody\n", {"D1": "Body"}),
        (
            "a.tsv",
            'id\ttext\n1\t"Hi" she said\n2\t"Open\n3\tx\n',
            {"1": '"Hi" she said', "2": '"Open', "3": "x"},
        ),
        ("a.csv", 'id, text\n1, "a, b"\n2, c\n', {"1": "a, b", "2": "c"}),
        ("a.csv", "id,text\n", {}),
        ("a.jsonl", "", {}),
    ],
)
def test_loosely_written_tables(tmp_path, name, content, expected):
    assert texts(write(tmp_path / name, content)) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"id": 1, "text": "x"}\n\n{"id": 2, "text": "y\n', "line 3: not valid JSON"),
        ("a.jsonl", '{"id": 1, "text": "x"}\n{"id": 2, "title": "y"}\n', "line 2: no text field"),
        pytest.param(
            "a.jsonl", '{"id": 1, "text": "x"}\n' + "[" * 200_000, "line 2: .*nested too deeply", id="deep"
        ),
        ("a.json", '[{"id": 1, "text": "x"},\n{"id": null, "text": "y"}]', "line 2, item 2: the id is empty"),
        ("a.csv", 'id,text\n0,"a\nb"\n2,y,z\n', "line 4: expected 2 values, found 3"),
        ("a.csv", 'id,text\n2,"y\n1,x\n', "line 2: a quoted value does not end"),
        ("a.tsv", 'id\ttext\n2\t"y\n1\tx"\n', "line 2: a quote runs on to line 3"),
        (
            "a.parquet",
            parquet([{"id": "1", "text": "x"}, {"id": None, "text": "y"}]),
            "row 2: the id is empty",
        ),
    ],
    ids=range(8),
)
def test_a_bad_row_stops_the_run_or_is_listed(tmp_path, name, content, message):
    path = write(tmp_path / name, content)
    with pytest.raises(InputError, match=f"{name}, {message}") as raised:
        stage(path)
    summary = stage(path, skip_bad_rows=True).summary
    assert (summary.rows, summary.bad, summary.bad_rows) == (1, 1, (str(raised.value),))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", jsonl({"id": 1, "blurb": "x"}), "no text field.*'id', 'blurb'.*`text_field`"),
        ("a.parquet", parquet([{"sku": 1, "text": "x"}]), "no id field.*'sku', 'text'.*`id_field`"),
        ("a.csv", "Report\nsku;blurb\n1;x\n", "line 2: no id field.*'sku', 'blurb'.*`id_field`"),
        ("a.tsv", "sku\tblurb\n1\tx\n", "no id field.*'sku', 'blurb'"),
        ("a.tsv", "1\tTitle or text\tText or title\n", "add a header line"),
        ("a.csv", "id,text,id\n1,x,y\n", "'id' twice"),
        ("a.csv", "1,x\nid,text\n2,y\n", "line 1 looks like a row"),
        ("a.json", '[{"id": 1,\n"text": x}]', "line 2: not valid JSON"),
        ("a.parquet", "id,text\n", "Cannot read"),
        ("a.xls", "", "does not say its format"),
    ],
    ids=range(10),
)
def test_a_wrong_file_is_refused_even_when_skipping(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        stage(write(tmp_path / name, content), skip_bad_rows=True)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_an_endless_row_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "MAX_ROW_CHARACTERS", 1000)
    with pytest.raises(InputError, match="row of over 1,000 characters"):
        stage(write(tmp_path / name, jsonl({"id": 1, "text": "x" * (3 << 20)})))


def test_parquet_types(tmp_path):
    columns = {
        "id": pa.array([2**63 + 1], pa.uint64()),
        "text": pa.array([b"bytes"]),
        "at": pa.array([1_700_000_000_000_000_001], pa.timestamp("ns")),
        "day": [datetime.date(2024, 3, 1)],
        "price": [Decimal("9.50")],
        "score": pa.array([0.1], pa.float32()),
        "nan": [float("nan")],
        "kind": pa.array(["a"]).dictionary_encode(),
        "counts": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
        "metadata": [{"tags": ["x"], "absent": None}],
    }
    write(tmp_path / "year=2024" / "part-0.parquet", parquet(pa.table(columns)))
    (document,) = stage(tmp_path).documents.values()
    assert (document.id, document.text) == (str(2**63 + 1), "bytes")
    assert document.metadata == {
        "at": "2023-11-14T22:13:20",
        "day": "2024-03-01",
        "price": 9.5,
        "score": 0.1,
        "nan": None,
        "kind": "a",
        "counts": {"k": 1},
        "tags": ["x"],
        "year": 2024,
    }


@pytest.mark.parametrize(
    ("content", "title", "metadata"),
    [
        (
            "---\r\ntitle: 'A: B'\r\nn: 007\r\nat: [1, no]\r\n---\r\n# C",
            "A: B",
            {"n": "007", "at": [1, "no"]},
        ),
        ("---\nid: x\n---\nText\n\n## Learn C# ##\n", "Learn C#", {"id": "x"}),
        ("```\n# comment\n```\nUnderlined\n===\n", "Underlined", {}),
        ("<p>logo</p>\n# T\nx\n\n## Use", "T", {}),
        ("---\n: [\n---\n#hashtag\n", "", {}),
        ("---\na: &a [x]\nb: [*a, *a]\n---\n# T", "T", {}),
    ],
)
def test_markdown(tmp_path, content, title, metadata):
    path = write(tmp_path / "a.md", "\ufeff" + content)
    assert stage(path, id_field="sku").documents == {"a.md": Document("a.md", content, title, metadata)}
