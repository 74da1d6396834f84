import datetime
from decimal import Decimal

import numpy as np
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.settings import SourceOptions
from lateshard.indexing.sources.document import (
    MAX_DOCUMENT_BYTES,
    MAX_ID_BYTES,
    SCHEMA,
    Document,
    from_table,
    id_keys,
    table_of_rows,
)
from lateshard.indexing.sources.fields import DocumentFields
from lateshard.indexing.sources.own import in_records
from lateshard.indexing.sources.reader import LeftOut
from lateshard.indexing.sources.records import read_records
from tests.sources.reading import to_table

TEXT = st.text(st.characters() | st.just("\ud800"), max_size=8)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


def digest(document):
    return to_table([document])["digest"][0].as_py()


def parse_records(records, **options):
    """The documents, and the ids of the blank records."""
    options, left_out = SourceOptions(**options), LeftOut()
    rows = read_records(records, options, DocumentFields(options, in_records), left_out)
    return from_table(table_of_rows(list(rows))), left_out.blank_ids


def parsed(record, **options):
    return parse_records([record], **options)[0][0]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(TEXT, TEXT, st.dictionaries(st.text(max_size=3), JSON, max_size=3))
def test_a_document_comes_back_as_given(text, title, metadata):
    document = Document("a", text, title, metadata)
    table = to_table([document])
    assert table.schema == SCHEMA
    assert from_table(table) == [document]


def test_keys_are_xxh3_of_the_id():
    expected = [xxhash.xxh3_64_intdigest(id.encode()) for id in ("7", "文書")]
    assert id_keys(["7", "文書"]).tolist() == expected
    assert to_table([Document("7", "x"), Document("文書", "x")])["key"].to_pylist() == expected


@pytest.mark.parametrize("odd", [1, 2**70, "\udc00"])
def test_digest_ignores_key_order(odd):
    one = Document("a", "x", "", {"a": odd, "b": {"c": 1, "d": 2}})
    other = Document("b", "x", "", {"b": {"d": 2, "c": 1}, "a": odd})
    assert digest(one) == digest(other)
    assert from_table(to_table([one])) == [one]


def test_digest_sees_every_change():
    versions = [("ab", "", {}), ("b", "a", {}), ("", "ab", {}), ("ab", "", {"n": 1}), ("ab", "", {"n": "1"})]
    assert len({digest(Document("a", *version)) for version in versions}) == len(versions)


def test_metadata_becomes_json():
    extra = {
        "day": datetime.date(2024, 3, 1),
        "at": datetime.datetime(2024, 3, 1, 9, 30, tzinfo=datetime.UTC),
        "nan": float("nan"),
        "price": Decimal("9.50"),
        "numbers": np.arange(2),
        "by_year": {2024: np.float32(0.5)},
    }
    assert parsed({"id": 1, "text": "x", **extra}).metadata == {
        "day": "2024-03-01",
        "at": "2024-03-01T09:30:00+00:00",
        "nan": None,
        "price": 9.5,
        "numbers": [0, 1],
        "by_year": {"2024": 0.5},
    }


def test_nested_metadata_is_merged_and_a_clash_loses_nothing():
    record = {"id": "a", "text": "x", "lang": "en", "from": "web", "metadata": {"n": 1, "from": "pdf"}}
    metadata = parsed(record).metadata
    assert metadata == {"lang": "en", "n": 1, "from": "web", "metadata": {"from": "pdf"}}
    assert parsed({"id": "a", "text": "x", "metadata": metadata}).metadata == metadata
    assert record["metadata"] == {"n": 1, "from": "pdf"}


def test_fields_are_found_by_name_or_by_option():
    assert parsed({" Doc ID": 7.0, "BODY": "x", "Title": 1984}) == Document("7", "x", "1984")
    record = {"id": 1, "sku": "a", "text": "x", "blurb": "y"}
    assert parsed(record, id_field="sku", text_field="blurb") == Document(
        "a", "y", "", {"id": 1, "text": "x"}
    )


def test_blank_records_are_reported_unless_they_bring_vectors():
    records = [
        {"id": "a", "text": " \u3000"},
        {"id": "b", "sparse": {1: 2}},
        {"id": "c", "text": None, "title": "T"},
    ]
    assert parse_records(records) == ([Document("b", ""), Document("c", "", "T")], ["a"])


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"text": "x"}, "no id field.*'text'.*`id_field`"),
        ({"id": "b", "blurb": "x"}, r"\(id 'b'\): no text field.*'blurb'.*`text_field`"),
        ({"id": " ", "text": "x"}, "id is empty"),
        ({"id": 2.0**60, "text": "x"}, "exact integer"),
        ({"id": True, "text": "x"}, "exact integer"),
        ({"id": "\ud800", "text": "x"}, "lone surrogate"),
        ({"id": "i" * (MAX_ID_BYTES + 1), "text": "x"}, "limit of 2,048 bytes"),
        ({"id": "b", "text": [{"x": 1}]}, "not text"),
        ({"id": "b", "text": "x", "odd": object()}, "JSON cannot"),
        ("text", "is a str"),
    ],
)
def test_a_bad_record_is_named(record, message):
    with pytest.raises(InputError, match=f"record 1.*{message}"):
        parse_records([{"id": "a", "text": "x"}, record])


def test_the_size_limit():
    assert parsed({"id": "a", "text": "x" * (MAX_DOCUMENT_BYTES - 2)})
    with pytest.raises(InputError, match="limit of 32 MiB"):
        parsed({"id": "a", "text": "x" * MAX_DOCUMENT_BYTES})
