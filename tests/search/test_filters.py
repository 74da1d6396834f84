import json
import operator
import pickle
import random
import re
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.ragged import offsets_of
from lateshard.indexing.filters.keys import number_bytes
from lateshard.indexing.filters.masks import FilterIndex, filter_arrays, parse_filter
from lateshard.indexing.storage.arrays import pack, unpack
from tests.sources.reading import stage, write

NUMBERS = [
    0,
    -0.0,
    1,
    1.0,
    -1,
    2.5,
    -2.5,
    5e-324,
    2**53,
    2**53 + 1,
    2.0**53,
    2**63 + 1,
    2**63 - 1,
    2**64 + 255,
]
NUMBERS += [2**64 + 256, 2**64 - 256, 2**64 - 257, -(2**63) - 1, -(2**63) + 1, 1e308, 10**400, -(10**400)]
STRINGS = ["", "a", "a\0", "ab", "B", "1", "文書", "\ud800", "\U0001f600", "\uffff", "x" * 256, "2024-13-45"]
LONG_STRINGS = ["x" * 257, "x" * 300 + "a", "x" * 300 + "b"]
DATES = [
    "2024-01-01",
    "2024-01-01T00:00:00Z",
    "2024-01-01T09:00:00+09:00",
    "2023-12-31 23:59:59.5",
    "0001-01-01",
]
DATES += ["2024-01-01T08:00:00+09:00", "1969-07-20T20:17", "9999-12-31T23:59:59-12:00"]
SCALARS = [*NUMBERS, *STRINGS, *LONG_STRINGS, *DATES, True, False]
SPELLED = [
    {"unit_price": 5, "at": "31 Jan 2024", "T": 300, "t": 1, "acl": {"aB": True}, "due": "01/02/2024"},
    {"Unit Price": "4.50", "at": "2024/2/1", "t": 5, "acl": {"ab": True}, "due": "13/02/2024"},
    {"unitPrice": "1,299.5", "at": "2024年3月1日"},
]
MOMENT_SPELLINGS = [
    "2025-03-02  16:37:00  UTC",
    "Sun, 2 Mar 2025 16:37:00 +0000 (UTC)",
    "Sun Mar  2 16:37:00 UTC 2025",
    "Sun Mar 2 17:37:00 2025 +0100",
    "Sun Mar 02 16:37:00 +0000 2025",
    "Sun Mar 02 2025 17:37:00 GMT+0100 (Central European Standard Time)",
    "2025-03-02T17:37+01:00[Europe/Paris]",
    "2025-03-02 17:37:00 +0100 CET",
    "2025-03-02 09:37 MST",
    "March 2, 2025 5 PM +00:23",
    "20250302T163700Z",
    "2025/03/02 4:37\u202fPM UTC",
    "２０２５年３月２日 １６：３７ UTC",
    "2025-03-02 16:37:00 UTC",
    "2025-03-02 16:37:00.000000 UTC",
    "02/Mar/25 4:37 PM",
    "Sun, 02 Mar 2025 16:37:00 GMT",
    "Sunday, March 2nd, 2025 at 4:37 PM",
    "02/Mar/2025:11:37:00 -0500",
    "2025-03-03 01:37:00 +0900",
    "2025-03-02 16:37:00 +0000 UTC",
    "2025/03/03 01:37 JST",
    "Mar 2, 2025 8:37 AM PST",
    "2 March 2025 22:07 GMT+5:30",
]
COMPARISONS = {
    "$eq": operator.eq,
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}


def index_of(metadata, shards=1):
    ids = [str(number) for number in range(len(metadata))]
    base = offsets_of([len(part) for part in np.array_split(ids, shards)])
    arrays = [unpack(pack(filter_arrays(metadata[first:end]))) for first, end in pairwise(base)]
    return FilterIndex(
        arrays,
        base,
        lambda wanted: np.array([ids.index(id) for id in wanted if id in ids], np.int64),
        lambda: pa.chunked_array([ids], pa.string()),
    )


def passing(metadata, filter):
    return np.flatnonzero(index_of(metadata).mask(parse_filter(filter))).tolist()


def values_at(value, path):
    """Everything at a path, with lists both whole and element by element."""
    inside = [found for each in value for found in values_at(each, path)] if isinstance(value, list) else []
    if not path:
        return [] if value is None else [value, *inside]
    return values_at(value.get(path[0]), path[1:]) if isinstance(value, dict) else inside


def instant(text):
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def compares(value, name, operand):
    if operand in DATES and value in DATES and ":" not in operand:
        days = [(instant(each) - instant("1970-01-01")).days for each in (value, operand)]
        return COMPARISONS[name](*days)
    if operand in DATES:
        return value in DATES and COMPARISONS[name](instant(value), instant(operand))
    if value == "1" and type(operand) in (int, float):
        value = 1
    alike = type(value) is type(operand) or {type(value), type(operand)} == {int, float}
    return alike and COMPARISONS[name](value, operand)


def satisfies(values, name, operand):
    if name == "$exists":
        return bool(values) == operand
    if name in ("$ne", "$nin"):
        return not satisfies(values, {"$ne": "$eq", "$nin": "$in"}[name], operand)
    if name == "$in":
        return any(satisfies(values, "$eq", each) for each in operand)
    return not values if operand is None else any(compares(value, name, operand) for value in values)


def passes(document, filter):
    def entry(name, content):
        if name in ("$and", "$or"):
            return (all if name == "$and" else any)(passes(document, part) for part in content)
        tests = content if isinstance(content, dict) else {"$eq": content}
        return all(satisfies(values_at(document, name.split(".")), *test) for test in tests.items())

    return all(entry(*item) for item in filter.items())


def random_metadata(rng):
    def some():
        return rng.choice([*SCALARS, None])

    fields = {
        "one": some(),
        "many": rng.choice([some(), [some() for _ in range(rng.randrange(4))], [[some()], some()]]),
        "nested": rng.choice([{"inner": some()}, [{"inner": some()}, {"inner": some()}], {}, some()]),
    }
    return {name: value for name, value in fields.items() if rng.random() < 0.8}


def random_filter(rng, depth=0):
    if depth < 3 and rng.random() < 0.35:
        return {
            rng.choice(["$and", "$or"]): [random_filter(rng, depth + 1) for _ in range(rng.randint(1, 3))]
        }
    filter = {}
    for field in rng.sample(["one", "many", "nested", "nested.inner", "id"], rng.choice([1, 1, 2])):
        values = ["1", "17", "250", "3", "x", "\ud800"] if field == "id" else [*SCALARS, None]
        bounds = values if field == "id" else rng.choice([NUMBERS, STRINGS, DATES])
        operands = {name: rng.choice(bounds) for name in ("$gt", "$gte", "$lt", "$lte")}
        operands |= {name: rng.choice(values) for name in ("$eq", "$ne")}
        operands |= {name: rng.sample(values, rng.randrange(5)) for name in ("$in", "$nin")}
        operands["$exists"] = rng.random() < 0.5
        tests = dict(rng.sample(list(operands.items()), rng.choice([1, 1, 2])))
        filter[field] = rng.choice(values) if rng.random() < 0.1 else tests
    return filter


@pytest.mark.parametrize("shards", [1, 7])
def test_random_filters_agree_with_plain_python(shards):
    rng = random.Random(shards)
    metadata = [random_metadata(rng) for _ in range(300)]
    documents = [{**fields, "id": str(number)} for number, fields in enumerate(metadata)]
    index = index_of(metadata, shards)
    telling = 0
    for _ in range(400):
        filter = random_filter(rng)
        expected = [passes(document, filter) for document in documents]
        assert index.mask(parse_filter(filter)).tolist() == expected, filter
        assert parse_filter(json.dumps(filter)) == parse_filter(filter)
        telling += 0 < sum(expected) < len(expected)
    assert telling > 200


def test_numbers_sort_exactly():
    for a in NUMBERS:
        for b in NUMBERS:
            assert (number_bytes(a) < number_bytes(b)) == (a < b), (a, b)


@pytest.mark.parametrize(
    ("filter", "expected"),
    [
        ({}, [0, 1, 2]),
        ({"year": {"$in": []}}, []),
        ({"id": {"$in": []}}, []),
        ({"year": {"$nin": []}}, [0, 1, 2]),
        ({"year": 1900}, []),
        ({"year": {"$ne": 2020}}, [1, 2]),
        ({"year": {"$gt": 2024, "$lt": 2020}}, []),
        ({"year": {"$in": np.array([2024])}}, [1]),
        ({"year": Decimal(2020)}, [0]),
        ({"nowhere": {"$exists": False}}, [0, 1, 2]),
        ({"tags": "a"}, []),
        ({"a.b": 1}, [0, 1]),
        ({"at": date(2024, 3, 1)}, [0]),
        ({"at": np.datetime64("2024-03-01")}, [0]),
        ({"at": datetime(2024, 3, 1, 9, tzinfo=timezone(timedelta(hours=9)))}, [0]),
        ({"at": {"$gte": "2024-04"}}, [1]),
    ],
)
def test_examples(filter, expected):
    metadata = [
        {"year": 2020, "at": "2024-03-01", "a.b": 1, "tags": []},
        {"year": 2024, "at": "2024-04-02T10:00:00Z", "a": {"b": 1}},
        {"year": None},
    ]
    assert passing(metadata, filter) == expected


@pytest.mark.parametrize(
    ("filter", "message"),
    [
        ({"yeer": 1}, "'yeer'. Use a metadata field or the id, such as 'year'"),
        ({"$or": [{"year": 2020}, {"yeer": {"$ne": 1}}]}, "'yeer'"),
        ({"year": "2020"}, "'year' holds numbers"),
        ({"year": True}, "'year' holds numbers"),
        ({"year": {"$in": [2020, "x"]}}, "'year' holds numbers"),
        ({"at": {"$gt": "yesterday"}}, "'at' holds dates"),
        ({"author": "Ada"}, "with a dot"),
        ({"id": 7}, "'id' holds strings"),
        ("{year: 1}", "not JSON"),
        ("[1]", "is an object"),
        ('{"year": {"$gt": 1}, "year": {"$lt": 5}}', "twice"),
        ('{"year": NaN}', "finite"),
        ("[" * 100_000, "nested"),
        ('{"$and": [' * 40 + "{}" + "]}" * 40, "nested"),
        ({"$or": [{"year": 1}] * 1025}, "1,024 conditions"),
        ({"year": {"$in": [1] * 100_001}}, "100,000 values"),
        ({"$or": []}, "one or more"),
        ({"$and": {"year": 1}}, "takes a list"),
        ({"$gt": 1}, "inside a field"),
        ({"year": {}}, "empty"),
        ({"year": {"$regex": "x"}}, "$eq, $ne"),
        ({"author": {"name": "Ada"}}, "with a dot"),
        ({"year": [1, 2]}, "use $in"),
        ({"year": {"$in": "12"}}, "takes a list"),
        ({"year": {"$exists": "yes"}}, "true or false"),
        ({"year": {"$gt": None}}, "takes a number"),
        ({"author.name": {"$gt": "x" * 257}}, "256 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named(filter, message):
    with pytest.raises(InputError, match=re.escape(message)):
        passing([{"year": 2020, "at": "2024-03-01", "author": {"name": "Ada"}}], filter)


@pytest.mark.parametrize(
    ("filter", "expected"),
    [
        ({"unit_price": {"$gt": 4, "$lt": 2000}}, [0, 1, 2]),
        ({"UNIT PRICE": 4.5}, [1]),
        ({"unit_price": "4.50"}, [1]),
        ({"at": {"$gte": "2024-02-01"}}, [1, 2]),
        ({"at": {"$gte": "2024-02"}}, [1, 2]),
        ({"at": "31 Jan 2024"}, [0]),
        ({"at": "2024-01-31"}, [0]),
        ({"t": {"$gte": 1, "$lte": 5}}, [0, 1]),
        ({"t": 300}, []),
        ({"T": 300}, [0]),
        ({"acl.aB": True}, [0]),
        ({"due": {"$in": ["01/02/2024", "13/02/2024"]}}, [0, 1]),
    ],
)
def test_spellings_of_names_and_values(filter, expected):
    assert passing(SPELLED, filter) == expected


@pytest.mark.parametrize(
    ("values", "test", "expected"),
    [
        (["10.11.12", "10.13.1", "11.0.0"], {"$gte": "10", "$lt": "11"}, [0, 1]),
        (["10.11.12", "10.11.2012", "2012-11-10"], "10.11.12", [0]),
        (["10-11-12", "Bo"], {"$gte": "A"}, [1]),
        (["$9.50", "4.5", "4.50"], {"$gt": 5}, [0]),
        (["1000", "1000-A", "0999"], {"$lte": "1000"}, [0, 2]),
        (["1000", "1000-A", "0999"], {"$gt": "1000"}, [1]),
        (["Wedding 3 May 2024", "Monthly 3 May 2024", "Fri 3 May 2024"], {"$gte": date(2024, 1, 1)}, [2]),
    ],
)
def test_strings_that_only_look_like_dates_or_words(values, test, expected):
    assert passing([{"v": value} for value in values], {"v": test}) == expected


@pytest.mark.parametrize(
    ("values", "test", "expected"),
    [
        ([5, 2000, "1,234"], {"$gt": 1}, [0, 1, 2]),
        ([5, 2000, "1,234"], {"$gt": 2}, [0, 1]),
        ([5, 2000, "1,234"], {"$gt": 1, "$lt": 1500}, [0, 2]),
        ([5, 2000, "1,234"], {"$lt": 1000}, [0]),
        ([1234, "1,234"], 1234, [0]),
        ([1234, "1,234"], "1,234", [1]),
        (["1,234"], {"$lte": 1234}, [0]),
        (["2025-03-02 01:00 CST", "Sun Mar  2 01:00:00 IST 2025"], {"$gte": "2025-03-01"}, [0, 1]),
        (["2025-03-02 01:00 CST", "2025-03-02 23:00 Europe/Paris"], {"$gte": "2025-03-02"}, [1]),
        (["2024-01-15", "01/02/2024"], {"$gte": "2024-01-02", "$lte": date(2024, 2, 1)}, [0, 1]),
        (["2024-01-15", "01/02/2024"], {"$gte": "2024-01-03"}, [0]),
        (["2024-01-15", "01/02/2024"], {"$lte": "2024-01-31"}, [0]),
        (["2024-01-15", "01/02/2024"], {"$gte": "2024"}, [0, 1]),
        (["2024-01-15", "01/02/2024"], {"$lt": "2024"}, []),
        (["2024-01-15", "01/02/2024"], {"$lte": "2024-01"}, [0]),
    ],
)
def test_an_ambiguous_value_stops_no_reader_and_passes_only_if_every_reading_does(values, test, expected):
    assert passing([{"v": value} for value in values], {"v": test}) == expected


@pytest.mark.parametrize("bound", ["01/02/2024", "1,234"])
def test_an_ambiguous_bound_is_refused(bound):
    with pytest.raises(InputError, match="two ways"):
        passing(SPELLED, {"due": {"$gt": bound}})


@pytest.mark.parametrize(
    "day", ["2024-12-31", "31 Dec 2024", date(2024, 12, 31), np.datetime64("2024-12-31")]
)
def test_a_date_with_no_time_is_its_whole_day(day):
    times = [
        "2024-12-30T23:59:59.999999",
        "2024-12-31",
        "2024-12-31T09:00",
        "2024-12-31T23:59:59.999999",
        "2025-01-01",
    ]
    metadata = [{"at": time} for time in times]
    expected = {
        "$lt": [0],
        "$lte": [0, 1, 2, 3],
        "$eq": [1, 2, 3],
        "$ne": [0, 4],
        "$gte": [1, 2, 3, 4],
        "$gt": [4],
    }
    assert {name: passing(metadata, {"at": {name: day}}) for name in expected} == expected
    assert passing(metadata, {"at": {"$gte": day, "$lte": day}}) == [1, 2, 3]
    assert passing(metadata, {"at": {"$lte": datetime(2024, 12, 31)}}) == [0, 1]


@pytest.mark.parametrize("period", ["2024", "2024-12"])
def test_a_year_or_a_month_is_whole_as_a_bound(period):
    metadata = [{"at": "2024-12-31T09:00"}, {"at": "31 Dec 2024"}, {"at": "2025-01-01"}]
    assert passing(metadata, {"at": {"$gte": period, "$lte": period}}) == [0, 1]
    assert passing(metadata, {"at": {"$gt": period}}) == [2]
    assert passing([{"at": period}, {"at": f"{period}-a"}], {"at": period}) == [0]


@pytest.mark.parametrize("spelling", MOMENT_SPELLINGS)
def test_files_and_filters_read_a_date_alike(spelling, tmp_path):
    moment = datetime(2025, 3, 2, 16, 37, tzinfo=UTC)
    [document] = stage(write(tmp_path / "a.csv", f'id,text,at\n1,x,"{spelling}"\n')).documents.values()
    assert instant(document.metadata["at"]) == moment
    metadata = [{"at": spelling}, {"at": "2024-06-01"}, {"at": moment.isoformat()}]
    for test in (moment, spelling, {"$gte": "2025-01-01"}):
        assert passing(metadata, {"at": test}) == [0, 2]


def test_an_empty_index_has_no_hits():
    assert passing([], {"year": 2020}) == []


def test_a_partition_accepts_what_another_knows():
    here, there = index_of([{"year": 2020}]), index_of([{"year": "old", "tag": "a"}])
    fields = here.fields | pickle.loads(pickle.dumps(there.fields))
    assert here.mask(parse_filter({"$or": [{"tag": "a"}, {"year": "old"}]}), fields).tolist() == [False]
    with pytest.raises(InputError, match="'other'"):
        here.mask(parse_filter({"other": 1}), fields)


def test_long_values_and_many_fields_take_little_room():
    metadata = [{f"field{number}": str(number) * 5_000} for number in range(3000)]
    assert sum(array.nbytes for array in filter_arrays(metadata).values()) < 3000 * 400
    assert passing(metadata, {"field2999": "2999" * 5_000}) == [2999]
