"""A source that has gone wrong does not replace a good index, and a mistake in reading it is found first."""

import csv
import json

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from lateshard.indexing.core.errors import CheckError, InputError
from lateshard.indexing.core.runner import InProcess
from lateshard.indexing.writing.job import Job
from tests import indexes
from tests.sources import reading
from tests.writing.site import counts, records, texts, without

BASE = texts(50, words=60)
EITHER = pytest.mark.parametrize("operation", ["sync", "build"])
PAGE = "You may not see /pages/{0}. " + " ".join(texts(9, "page").values()) + " Reference: {0}"
HARMS = {
    "one error page": (dict.fromkeys(BASE, "403 Forbidden"), "same text"),
    "one long error page": (dict.fromkeys(BASE, "Please sign in. " * 40), "same text"),
    "error pages for a third": (BASE | dict.fromkeys(texts(17), "Please sign in. " * 40), "same text"),
    "error pages that differ": ({id: f"403 Forbidden: /pages/{id}" for id in BASE}, "of the text"),
    "long error pages that differ": ({id: PAGE.format(id) for id in BASE}, "of the text"),
    "those for a third": (
        BASE | {id: PAGE.format(id) for id in texts(17)},
        "most of the text of 1[67] of 50",
    ),
    "error pages beside new text": (texts(99, "new", 60) | {id: f"403: {id}" for id in BASE}, "of the text"),
    "cut short": ({id: text[:30] for id, text in BASE.items()}, "of the text"),
}


@EITHER
@pytest.mark.parametrize("harm", HARMS)
def test_lost_text_stops_a_run(site, operation, harm):
    source, message = HARMS[harm]
    site.build(BASE)
    site.upsert(**texts(500, "u"))  # These must not hide the loss.
    with pytest.raises(CheckError, match=message):
        site.run(operation, source)
    assert "would stop" in site.run(operation, dry_run=True).warnings[0]
    assert site.texts() == BASE | texts(500, "u")
    assert site.run(operation, force=True).updated >= 17


@EITHER
def test_a_few_documents_with_most_of_the_text_may_not_vanish(site, operation):
    long = texts(7, "long", 860)
    site.build(texts(43, words=60) | long)
    with pytest.raises(CheckError, match="lose 70% of the text"):
        site.run(operation, texts(43, words=60))
    renamed = {f"new-{id}": text for id, text in long.items()}
    assert counts(site.run(operation, texts(43, words=60) | renamed)) == (7, 0, 7, 43)
    assert site.run(operation, texts(43, words=60), max_deleted=0.4).deleted == 7


def test_short_texts_may_gain_a_long_footer_but_not_turn_into_error_pages(site):
    short = site.build(texts(50))
    with pytest.raises(CheckError, match="of the text"):
        site.run("sync", {id: PAGE.format(f"{id}/{text[::-1][:20]}") for id, text in short.items()})
    assert site.run("sync", {id: f"{text} {PAGE}" for id, text in short.items()}).updated == 50


def test_error_pages_make_up_for_no_long_document(site):
    long = {"long": indexes.sentence("long", 6000)}
    site.build(BASE | long)
    pages = {f"new{number}": PAGE.format(number) for number in range(99)}
    for source in (BASE | pages, BASE | {"long": "403 Forbidden"}, BASE | {"long": PAGE}):
        with pytest.raises(CheckError, match="of the text"):
            site.run("sync", source)
    assert site.run("sync", BASE | {"long": long["long"][:99]}).updated == 1


@EITHER
def test_honest_edits_of_every_document_pass(site, operation):
    shared = dict.fromkeys(texts(30, "copy"), "The terms of sale.")
    site.build(BASE | shared)
    for edit in (lambda text: f"{text} Revised.", str.upper, lambda text: text[: len(text) // 2]):
        source = {id: edit(text) for id, text in site.texts().items()}
        assert site.run(operation, source, max_deleted=0).updated == 80


def scheduled(site, operation, documents=None, **settings):
    job = site.job(operation, documents, **settings)
    job.discard()
    return Job(site.log(), job.request.but(scheduled=True)).run(InProcess())


@EITHER
@pytest.mark.parametrize("bad", [BASE | {"d1": "wrong"}, without(BASE, "d1"), BASE | {"secret": "a leak"}])
def test_a_schedule_does_not_publish_what_was_rolled_back(site, operation, bad):
    site.build(BASE)
    scheduled(site, operation, bad)
    site.open().rollback(1)
    site.upsert(other="cat")
    site.open().compact()
    site.sweep()
    for source in (bad, bad | {"d2": "a later edit"}):
        with pytest.raises(CheckError, match=r"rolled back, such as to (d1|secret)\."):
            scheduled(site, operation, source, force=True)
    assert site.texts() == BASE | {"other": "cat"}
    assert scheduled(site, operation, BASE | {"d2": "a later edit"}).updated == 1


@pytest.mark.parametrize("operation", ["sync", "upsert"])
def test_a_text_that_was_rolled_back_stays_out_under_new_metadata(site, operation):
    def crawl(day, **edits):
        return [record | {"day": day} for record in records(BASE | edits)]

    site.build(crawl(1))
    scheduled(site, operation, crawl(2, d1="wrong"))
    site.open().rollback(1)
    scheduled(site, operation, [*records({"d2": "an edit"}), {"id": "d1"}], skip_bad_rows=True)
    with pytest.raises(CheckError, match=r"such as to d1\."):
        scheduled(site, operation, crawl(3, d1="wrong"))
    assert scheduled(site, operation, crawl(3)).updated == len(BASE)


def test_a_run_by_hand_publishes_it_and_frees_the_schedule(site):
    site.build(BASE)
    site.run("sync", without(BASE, "d1"))
    site.run("sync", without(BASE, "d1", "d2"))
    site.open().rollback(2)
    site.open().rollback(1)
    with pytest.raises(CheckError, match="d2"):
        scheduled(site, "sync", without(BASE, "d2"))
    assert site.run("sync", without(BASE, "d1")).deleted == 1
    assert scheduled(site, "sync", without(BASE, "d1", "d2")).deleted == 1


def test_a_schedule_does_not_bring_back_settings_that_were_rolled_back(site):
    site.build(BASE)
    scheduled(site, "build", language="german")
    site.open().rollback(1)
    with pytest.raises(CheckError, match="these settings"):
        scheduled(site, "build", language="german")
    assert scheduled(site, "build").version == 4


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ({"faq.json": "1", "a.md": ""}, {"collection.json": "2", "queries.json": "3"}),
        ({"queries.json": "1"}, {"collection.json": "2"}),
        ({"README.md": ""}, {"data.jsonl": "1"}),
    ],
)
@pytest.mark.parametrize("format_1", [False, True])
def test_no_file_removes_the_documents_of_another(site, tmp_path, monkeypatch, first, later, format_1):
    def read(operation, files, **settings):
        for name, id in files.items():
            reading.write(tmp_path / "source" / name, reading.jsonl({"id": id, "text": name}))
        return indexes.run(operation, site.url, tmp_path / "source", **settings)

    with monkeypatch.context() as patch:
        if format_1:
            patch.setattr("lateshard.indexing.sources.source.side_files_in", lambda _: None)
        read("build", first, model="none")
    assert (site.log().head().side_files is None) == format_1
    assert (
        counts(read("sync", later))
        == counts(read("build", {}).but(added=1, unchanged=len(first)))
        == (1, 0, 0, len(first))
    )


def test_a_side_file_is_read_only_if_the_index_was_read_from_it(site, tmp_path):
    def put(name, *rows):
        reading.write(tmp_path / name, reading.jsonl(*rows) if rows else f"About {name}")

    put("beir/corpus.jsonl", {"id": "1", "text": "cat"}, {"id": "2", "text": "dog"})
    put("beir/queries.jsonl", {"id": "1", "text": "cat"}, {"id": "2", "text": "a query"})
    put("beir/triples.jsonl", [1, 1, 2])
    put("beir/qas.jsonl", {"qid": 1, "answer_pids": [1]})
    for name in ("beir/README.md", "notes/README.md", "notes/a.md"):
        put(name)
    for operation, settings in [("build", {"model": "none"}), ("sync", {}), ("build", {})]:
        indexes.run(operation, site.url, tmp_path / "beir", tmp_path / "notes", **settings)
        assert site.texts() == {"1": "cat", "2": "dog"} | {
            id: f"About notes/{id}" for id in ("README.md", "a.md")
        }

    put("faq/queries.jsonl", {"id": "q", "text": "why"})
    indexes.run("build", site.url, tmp_path / "faq", force=True)
    site.upsert(u="cow")
    put("faq/queries.jsonl", {"id": "q", "text": "how"})
    put("faq/corpus.jsonl", {"id": "c", "text": "cat"})
    assert counts(indexes.run("sync", site.url, tmp_path / "faq")) == (1, 1, 0, 0)


class _Hosts(MemoryFileSystem):
    """As FTP and Azure do, it leaves the host out of the paths that it lists."""

    protocol = "hosts"

    def __init__(self, host="default", **_):
        super().__init__()
        self.store, self.pseudo_dirs = {}, [""]
        self.pipe("/c/sub/a.jsonl", reading.jsonl({"id": "a", "text": host}).encode())

    @classmethod
    def _strip_protocol(cls, path):
        return ("/" + path.split("/", 3)[3] if "://" in path else path).rstrip("/")

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {"host": url.split("/")[2]}


@pytest.mark.parametrize("path", ["", "c", "c/", "c/sub/a.jsonl", "c/*/a.jsonl", "*/**", "c/s*/"])
def test_the_file_system_that_lists_a_file_reads_it(path):
    fsspec.register_implementation("hosts", _Hosts, clobber=True)
    assert reading.texts(f"hosts://data@account/{path}") == {"a": "data@account"}


ROWS = [
    {"Key": "a", "Description": "It leaks.", "Comments": "Use tape.", "Year": "2024"},
    {"Key": "b", "Description": "", "Comments": "No fault found.", "Year": "2025"},
]


@pytest.fixture(params=["csv", "jsonl", "json", "parquet"])
def table(request, tmp_path):
    path = tmp_path / f"tickets.{request.param}"
    if request.param == "parquet":
        pq.write_table(pa.Table.from_pylist(ROWS), path)
    elif request.param == "csv":
        with path.open("w") as file:
            csv.writer(file).writerows([ROWS[0], *(row.values() for row in ROWS)])
    else:
        path.write_text(reading.jsonl(*ROWS) if request.param == "jsonl" else json.dumps(ROWS))
    return path


def test_several_text_fields_are_joined_in_order(site, table):
    indexes.run(
        "build", site.url, table, model="none", id_field="key", text_field=["Description", "comments"]
    )
    assert site.texts() == {"a": "It leaks.\n\nUse tape.", "b": "No fault found."}
    assert [name.lower() for name in site.open().get("a").metadata] == ["year"]
    assert indexes.run("sync", site.url, table).unchanged == 2
    site.open().upsert([{"key": "c", "Description": "One.", "comments": "Two."}])
    site.open().upsert([{"id": "d", "text": "Three.", "comments": "Four."}])
    assert (site.texts()["c"], site.texts()["d"]) == ("One.\n\nTwo.", "Three.")


def test_a_text_column_that_has_been_renamed_stops_a_sync(site):
    site.run("build", ROWS, model="none", id_field="key", text_field=["Description", "Comments"])
    with pytest.raises(InputError, match="looked for Comments"):
        site.run(
            "sync", [{name.replace("Comments", "Notes"): each for name, each in row.items()} for row in ROWS]
        )


@pytest.mark.parametrize(
    "wrong",
    [
        {"id_field": "wrong"},
        {"text_field": "wrong"},
        {"text_field": ["Comments", "wrong"]},
        {"title_field": "wrong"},
    ],
)
@pytest.mark.parametrize("skip_bad_rows", [False, True])
def test_a_wrong_column_is_named_before_any_worker_is_needed(site, table, wrong, skip_bad_rows):
    settings = {"id_field": "Key", "text_field": "Comments", "skip_bad_rows": skip_bad_rows} | wrong
    with pytest.raises(InputError, match=r"looked for wrong.*'Description'"):
        indexes.job("build", site.url, table, **settings)
    assert not site.keys()


def test_a_field_that_comes_late_is_found_and_one_that_never_comes_is_named(site, monkeypatch):
    monkeypatch.setattr("lateshard.indexing.sources.preview._ROWS", 5)
    rows = [*records(texts(9)), {"id": "z", "text": "cat", "name": "Cats"}]
    assert site.run("build", rows, model="none", title_field="name").added == 10
    with pytest.raises(InputError, match="looked for wrong"):
        site.run("build", title_field="wrong")
