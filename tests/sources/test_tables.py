"""Workbooks, repeated columns, rows with no id, and declared types."""

import datetime

import pytest

import lateshard
from lateshard.indexing.core.errors import InputError
from lateshard.indexing.sources.spellings import readings
from tests import indexes
from tests.formats.files import saved, workbook
from tests.sources.reading import jsonl, stage, texts, write


def metadata(path, **options):
    return {id: document.metadata for id, document in stage(path, **options).documents.items()}


def test_a_workbook_gives_what_its_csv_does(tmp_path):
    header = ["ID", "Text", "Unit Price", "Day", "New", "Zip"]
    rows = [
        [7, "Light", 1.234, datetime.datetime(2024, 3, 1), True, 1234],
        [8.0, "Oak", "1,299.50", "2 Mar 2024", None, 5],
    ]
    book = workbook(
        Notes=[["Made in May"]],
        One=[["Catalogue"], [], header, rows[0]],
        Two=[header, [], rows[1]],
        Old=[header, [9, "x"]],
    )
    book["One"]["F4"].number_format = book["Two"]["F3"].number_format = "00000"
    book["Old"].sheet_state = "hidden"
    csv = ",".join(header) + '\n7,Light,1.234,2024-03-01,TRUE,01234\n8,Oak,"1,299.50",2024-03-02,,00005\n'
    path = write(tmp_path / "a.xlsx", saved(book))
    assert stage(path).documents == stage(write(tmp_path / "a.csv", csv)).documents
    report = indexes.run("build", tmp_path / "index", path, model="none")
    assert report.field_types == {"unit_price": "number", "day": "date", "new": "boolean", "zip": "text"}
    assert ["sheet 'Notes'" in warning for warning in report.warnings] == [True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (saved(workbook(A=[["sku", "text"], [1, "x"]])), "sheet 'A', row 1: no id field.*row_ids=True"),
        (saved(workbook(A=[["id", "text"], [None, "x"]])), "sheet 'A', row 2: the id is empty"),
        (b"id,text", "Cannot read .*a.xlsx"),
    ],
    ids=range(3),
)
def test_a_wrong_workbook_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        stage(write(tmp_path / "a.xlsx", content))


def test_a_repeated_column_is_a_list(tmp_path):
    path = write(
        tmp_path / "a.csv",
        "Summary,Issue key,Labels,Labels,Description\nS,A-1,x,y,D\nS,A-2,,z,D\nS,A-3,,,D\n",
    )
    found = metadata(path, id_field="Issue key", text_field=("Summary", "Description"))
    assert found == {"A-1": {"labels": ["x", "y"]}, "A-2": {"labels": ["z"]}, "A-3": {}}


def test_a_list_of_strings_is_text(tmp_path):
    rows = jsonl({"id": 1, "text": ["Boil water.", None, "Add tea."]})
    assert texts(write(tmp_path / "a.jsonl", rows)) == {"1": "Boil water.\n\nAdd tea."}


def test_rows_with_no_id_are_numbered(tmp_path):
    write(tmp_path / "faq.csv", "Our FAQ\nQuestion;Answer\nWhy?;Because.\n\nHow?;So.\n")
    write(tmp_path / "more/a.jsonl", jsonl({"text": "x"}, {"id": "own", "text": "y"}))
    assert texts(tmp_path, row_ids=True) == {
        "faq.csv#1": "Why?\n\nBecause.",
        "faq.csv#2": "How?\n\nSo.",
        "more/a.jsonl#1": "x",
        "own": "y",
    }
    with pytest.raises(InputError, match="row_ids=True"):
        stage(tmp_path / "faq.csv")
    with pytest.raises(InputError, match="would both get"):
        stage(tmp_path / "faq.csv", write(tmp_path / "more/faq.csv", "text\nx\n"), row_ids=True)


def test_declared_types_hold_in_files_records_and_filters(tmp_path):
    path = write(
        tmp_path / "a.csv", "id,text,Py,due,zip,ok\n1,x,3.10,45352,01234,yes\n2,x,3.11,45352.5,99,0\n"
    )
    report = indexes.run("build", tmp_path / "index", path, model="none")
    assert report.field_types == {"py": "number", "due": "number", "zip": "text", "ok": "number or text"}
    assert ["field='due=date'" in warning for warning in report.warnings] == [True]
    indexes.run("sync", tmp_path / "index", path, field=["py=text", "due=date", "zip=number", "ok=boolean"])
    indexes.run("sync", tmp_path / "index", path, field="owner.name=text")
    index = lateshard.open(tmp_path / "index")
    assert index.get("1").metadata == {"py": "3.10", "due": "2024-03-01", "zip": 1234, "ok": True}
    assert index.get("2").metadata["due"] == "2024-03-01T12:00:00"
    assert index.search("x", filter={"owner.name": "Ada"}) == []
    index.upsert([{"id": "3", "text": "x", "due": "1 Mar 2024", "owner": {"name": 7}}])
    assert index.get("3").metadata == {"due": "2024-03-01", "owner": {"name": "7"}}
    for wrong, message in [
        ("soon", "is not of the type date"),
        ("01/02/2024", "may be 2024-01-02 or 2024-02-01"),
    ]:
        with pytest.raises(InputError, match=f"'{wrong}' in the field 'due' {message}"):
            index.upsert([{"id": "4", "text": "x", "due": wrong}])


@pytest.mark.parametrize(
    ("spelling", "meaning"),
    [
        *((each, "2024-03-01") for each in ["1. März 2024", "1er mars 2024", "viernes, 1 de marzo de 2024"]),
        *(
            (each, "2024-03-01")
            for each in ["1 марта 2024", "令和6年3月1日（金）", "2024년 3월 1일", "1st of March 2024"]
        ),
        ("2024年3月1日 午後4時30分", "2024-03-01T16:30:00"),
        ("Weds 4 Sep 2024 4pmEST", "2024-09-04T16:00:00-05:00"),
        ("Sept 1, 2024", "2024-09-01"),
        *((each, "1234567.5") for each in ["12,34,567.5", "EUR 1.234.567,5", "1’234’567.5 CHF"]),
        ("▲1,200.5", "-1200.5"),
        *((each, None) for each in ["3 out 10", "1,23,4", "12,34,56,7.5", "1 March 2024 9:00 nonsense"]),
    ],
)
def test_spellings_of_other_countries(spelling, meaning):
    assert set(map(str, readings(spelling).values())) == ({meaning} if meaning else set())
