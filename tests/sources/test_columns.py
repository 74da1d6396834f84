import csv
import datetime
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.sources.spellings import readings
from lateshard.indexing.sources.typed_values import typed
from tests.sources.reading import stage, texts, write


def read(folder, columns, delimiter=",", **options):
    """Each document's metadata, from a table with these columns."""
    out = io.StringIO()
    rows = [(at, "x", *cells) for at, cells in enumerate(zip(*columns.values(), strict=True))]
    csv.writer(out, delimiter=delimiter).writerows([("id", "text", *columns), *rows])
    documents = stage(write(folder / "a.csv", out.getvalue()), **options).documents
    return [documents[str(at)].metadata for at in range(len(rows))]


def column(folder, cells, delimiter=",", name="value"):
    return [each.get(name) for each in read(folder, {name: cells}, delimiter)]


@pytest.mark.parametrize(
    ("cells", "delimiter"),
    [
        (["1299.5", "-20.75", "12500"], ";"),
        (["1299.5", "-20.75", "12500.00"], ","),
        (["1299.50", "-20.75", "12500.00"], ","),
        (["1,299.5", "(20.75)", "12,500"], ","),
        (["1.299,5", "20,75-", "12.500"], ";"),
        (["1\xa0299,50 €", "−20,75 €", "12\xa0500 €"], ";"),
        (["$1,299.50", "-$20.75", "$12,500"], "\t"),
        (["1'299.5", "-2.075E+01", "１２５００"], ";"),
    ],
)
def test_spellings_of_numbers(tmp_path, cells, delimiter):
    assert repr(column(tmp_path, cells, delimiter)) == "[1299.5, -20.75, 12500]"


@pytest.mark.parametrize(
    "cells",
    [
        ["01/03/2024", "23/11/2021"],
        ["3/1/2024", "11/23/2021"],
        ["3/1/24", "11/23/21"],
        ["1.3.2024", "23.11.21"],
        ["2024/03/01", "2021年11月23日"],
        ["1-Mar-24", "November 23, 2021"],
        ["1 Mar 2024", "Nov. 23, 2021"],
    ],
)
def test_spellings_of_dates(tmp_path, cells):
    assert column(tmp_path, cells) == ["2024-03-01", "2021-11-23"]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.datetimes(datetime.datetime(1000, 1, 1)).map(lambda moment: moment.replace(microsecond=0)))
def test_times_agree_with_strftime(moment):
    spellings = {
        "%m/%d/%Y %I:%M:%S %p": "month first",
        "%d.%m.%Y %X": "day first",
        "%Y-%m-%d %X": "year first",
    }
    for spelling, order in spellings.items():
        assert readings(moment.strftime(spelling))[order] == moment.isoformat()


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("python", ["3.9", "3.10", "3"]),
        ("python", ["3.10.12", "3.11"]),
        ("app_version", ["3.10", "3.11"]),
        ("version", ["10.11.12", "10.12.13"]),
        ("pythonversion", ["3.10", "3.11"]),
        ("kernel", ["5.10.102", "5.15.133"]),
        ("perl", ["5.008", "5.010", "5.01"]),
        ("tags", ["1,2", "3", "3,10"]),
        ("arxiv", ["0704.0010", "0801.1234"]),
        ("phone", ["612 345 678"]),
        ("address", ["192.168.100.200"]),
        ("zip", ["01234", "12345"]),
        ("price", ["$5", "€5"]),
        ("novel", ["Emma", "1984", "Dune"]),
        ("years", ["(2019)", "2019-", "+81", "1e5", "nan", "31/31/2024"]),
        ("long", ["9" * 19, "0.12345678901234567890"]),
    ],
)
def test_text_that_typing_would_harm_stays(tmp_path, name, cells):
    assert column(tmp_path, cells, name=name) == cells


def test_types_may_vary_between_rows(tmp_path):
    assert column(tmp_path, ["5", "n/a", "", " FALSE "]) == [5, "n/a", None, False]


def test_another_column_settles_the_convention(tmp_path):
    columns = {"Unit Price": ["4,25"], "VIEWS": ["12.500"], "From": ["01/02/2024"], "To": ["13/02/2024"]}
    assert read(tmp_path, columns, ";") == [
        {"unit_price": 4.25, "views": 12500, "from": "2024-02-01", "to": "2024-02-13"}
    ]


def test_names_that_differ_only_in_case_stay_apart(tmp_path):
    assert read(tmp_path, {"T": [300], "t": [1], "Metadata": ['{"N": 2}']}) == [{"T": 300, "t": 1, "N": 2}]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "01/02/2024"], "line 3: '01/02/2024' .* may be 2024-01-02 or 2024-02-01"),
        (["13/01/2024", "01/13/2024", "01/02/2024"], "line 4: '01/02/2024'"),
        (["7", "1.234"], "line 3: '1.234' in the column 'value' may be 1.234 or 1234"),
    ],
)
def test_an_ambiguous_cell_stops_the_run_or_stays_as_written(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, {"value": cells}, ";")
    assert read(tmp_path, {"value": cells}, ";", skip_bad_rows=True)[-1] == {"value": cells[-1]}


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_a_list_column_does_not_multiply_another_by_a_thousand(tmp_path, delimiter):
    with pytest.raises(InputError, match=r"may be 1\.234 or 1234"):
        read(tmp_path, {"tags": ["1,2", "3"], "weight": ["1.234", "2.500"]}, delimiter)


@pytest.mark.parametrize(
    ("written", "ids"),
    [
        (["7.0", "8,0", "0.0"], ["7", "8", "0"]),
        (["1,200", "９", "007"], ["1200", "9", "007"]),
        *((ids, ids) for ids in (["1", "1.0", "2"], ["1,200", "1200"], ["007.0", "7.0"])),
        (["1", "1.0", "1.1", "1.10"], ["1", "1.0", "1.1", "1.10"]),
    ],
)
def test_ids_lose_their_point_only_among_whole_numbers(tmp_path, written, ids):
    path = write(tmp_path / "a.csv", "id;text\n" + "".join(f"{id};x\n" for id in written))
    assert set(texts(path)) == set(ids)


@pytest.mark.parametrize("id", ["1.23457E+15", f"{2**53}.0"])
def test_an_id_that_has_lost_digits_is_refused(tmp_path, id):
    with pytest.raises(InputError, match=r"line 2: .*the id .* as text"):
        texts(write(tmp_path / "a.csv", f"id,text\n{id},x\n"))


def test_a_lone_value_is_typed_only_if_it_can_be_written_back():
    assert (
        repr([typed(text) for text in ("7", "-3", "9.5", "1e-05", "FALSE")]) == "[7, -3, 9.5, 1e-05, False]"
    )
    for text in ["007", "3.10", "+81", "1e5", "1,234", "1_000", "nan", "１２", "9" * 19, "no", ""]:
        assert typed(text) == text
