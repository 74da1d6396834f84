"""The conflict rules only answer. tests/writing/test_races.py checks what jobs make of their answers."""

import pytest

from lateshard.indexing.writing import rebase
from tests.writing.site import before, texts

BASE = texts(10)


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        ("upsert", ["EncodeFirst", "Publish"]),
        ("sync", ["Publish"]),
        ("build", ["EncodeFirst", "Publish"]),
        ("retrain", ["EncodeFirst", "Publish"]),
    ],
)
def test_a_rule_writes_nothing_and_gives_the_same_answer_again(site, monkeypatch, operation, expected):
    site.build(BASE)
    site.upsert(**BASE)
    rule, answers = rebase.RULES[operation], []

    def asked_twice(*facts):
        files, first, second = site.keys(), rule(*facts), rule(*facts)
        assert site.keys() == files and repr(first[1:3]) == repr(second[1:3])
        answers.append(type(first).__name__)
        return second

    def meanwhile():
        site.upsert(d1="theirs")
        site.delete("d2")
        monkeypatch.setitem(rebase.RULES, operation, asked_twice)

    site.run(operation, BASE | {"d0": "ours"}, before("publish", meanwhile))
    assert answers == expected
