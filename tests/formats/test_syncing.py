"""Which files a sync opens, and which it may publish."""

import json
import os
import shutil

import pytest

import lateshard
from lateshard.indexing.core.errors import InputError
from lateshard.indexing.sources import whole_files
from tests import indexes
from tests.fixtures.make_format import INDEXES
from tests.formats.files import pdf, workbook
from tests.writing.site import counts

FILES = {f"{number}.pdf": pdf(f"Report {number} on pumps.") for number in range(6)}


@pytest.fixture
def touched(monkeypatch):
    """Gives the names of the files opened, and of those extracted, since it was last called."""
    opened, extracted = [], []

    def noting(name, names):
        real = getattr(whole_files, name)
        monkeypatch.setattr(
            whole_files, name, lambda file, *rest: names.append(file.name) or real(file, *rest)
        )

    def since():
        found = [*opened], [*extracted]
        opened.clear()
        extracted.clear()
        return found

    noting("read_bytes", opened)
    noting("extract", extracted)
    return since


def test_a_sync_opens_only_the_files_that_may_have_changed(folder, touched):
    version = folder.build(FILES).version
    touched()
    report = folder.run("sync")
    assert (counts(report), report.version, touched()) == ((0, 0, 0, 6), version, ([], []))

    edited = folder.source / "1.pdf"
    before = edited.stat()
    folder.write({"0.pdf": FILES["0.pdf"], "1.pdf": pdf("Report 9 on pumps.")})
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    (folder.source / "2.pdf").unlink()
    assert (counts(folder.run("sync")), touched()) == ((0, 1, 1, 4), (["0.pdf", "1.pdf"], ["1.pdf"]))
    assert (counts(folder.run("sync")), touched()) == ((0, 0, 0, 5), ([], []))
    index = folder.open()
    assert index.search("9")[0].location == {"page": 1} and index.gc(0, 0) and index.verify().ok


def test_what_others_have_written_over_a_file_is_not_taken_for_it(folder, touched):
    index = folder.build(FILES)
    index.upsert([{"id": "0.pdf", "text": "other"}])
    index.delete(["1.pdf"])
    touched()
    assert (counts(folder.run("sync")), touched()[1]) == ((1, 1, 0, 4), ["0.pdf", "1.pdf"])
    assert counts(folder.run("build")) == (0, 0, 0, 6) and len(touched()[1]) == 6


@pytest.mark.parametrize("operation", ["sync", "build"])
def test_a_file_that_becomes_unreadable_keeps_its_document_and_others_still_go(folder, operation):
    folder.build(FILES)
    (folder.source / "1.pdf").unlink()
    report = folder.run(operation, {"0.pdf": b"%PDF-1.4 half"})
    assert counts(report) == (0, 0, 1, 5) and "0.pdf" in report.warnings[0]
    assert folder.open().search("0")[0].location == {"page": 1}


def test_new_bytes_with_the_same_text_are_extracted_once(folder, touched):
    folder.build({"a.html": "Text"})
    assert counts(folder.run("sync", {"a.html": "Text<!-- new -->"})) == (0, 0, 0, 1)
    touched()
    assert (counts(folder.run("sync")), touched()) == ((0, 0, 0, 1), ([], []))


def test_a_workbook_that_can_no_longer_be_opened_loses_no_rows(folder):
    folder.build({**FILES, "a.xlsx": workbook(s=[["id", "text"], [1, "x"]]), "never.xlsx": "half"})
    with pytest.raises(InputError, match=r"Cannot read .*a\.xlsx"):
        folder.run("sync", {"a.xlsx": "half"})


def test_an_index_of_format_1_reads_new_formats_only_once_asked(folder, caplog):
    shutil.copytree(INDEXES[1], folder.url)
    held = len(folder.open())
    private = {
        "pay.pdf": pdf("Salaries"),
        "keys.py": "KEY = 1",
        "a.html": "Page",
        "a.xlsx": workbook(s=[["id", "text"], [1, "x"]]),
    }
    folder.run("sync", {"a.md": "Public", **private})
    folder.run("build")
    assert (len(folder.open()), folder.open().info()["overlap"]) == (held + 1, 42)
    assert "pay.pdf" in caplog.text and "formats='code,html,pdf,xlsx'" in caplog.text

    assert folder.run("sync", formats="pdf").added == 1
    assert counts(folder.run("sync")) == (0, 0, 0, 2)
    assert indexes.run("upsert", folder.url, folder.source / "keys.py", folder.source / "*.html").added == 2
    assert folder.open().info()["formats"] == ["pdf"]


def test_files_that_are_left_out_are_counted_by_suffix(folder, caplog):
    others = {f"{number}.png": "x" for number in range(36)} | {"z.epub": "x", "node_modules/a/b.js": "x"}
    index = folder.build({"a.md": "x", "min.js": "x=1;" * 9000, **others})
    assert "left out 38 files: 1 .js (node_modules/a/b.js), 36 .png (0.png, " in caplog.text
    assert "1 .epub (z.epub)" in caplog.text
    assert len(index) == 1 and "minified" in index.report.warnings[0]


def test_a_wrong_format_or_type_is_refused(tmp_path):
    for settings, message in [
        ({"formats": "epub"}, "'epub' is not one of"),
        ({"field": "a=int"}, "NAME=TYPE"),
    ]:
        with pytest.raises(InputError, match=message):
            lateshard.create(tmp_path, model=None, **settings)
    assert (
        json.dumps(lateshard.create(tmp_path, model=None, field={"a": "date"}).info()["fields"])
        == '{"a": "date"}'
    )
