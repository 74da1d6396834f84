"""Chunks follow a document's structure, and say where they are."""

import json
import random
import re
from itertools import pairwise

import docutils.core
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lateshard
from lateshard.indexing.chunking.chunker import Chunker, WordCounter
from lateshard.indexing.formats.rst import rst_blocks
from lateshard.indexing.formats.syntaxes import outline_of_code, outline_of_text
from lateshard.indexing.search.hit import Hit
from tests import checkpoints
from tests.sources.test_chunking import paragraph, sentence

GUIDE = """+++
title = "Backups"
weight = 3
+++
# Copies

Make one nightly.

## Restoring {#restore}

### From tape

Rewind the walrus.

```sh
# Not a heading
```

## Costs

A zebra each.
"""
ROWS = [f"| P{number} | Acme Inc. | Sold in pairs. Or not |" for number in range(60)]
TABLE = "\n".join(["| Part | Maker | Note |", "|---|---|---|", *ROWS])
CODE = "\n".join(
    f"def step_{n}(x):\n    # Add one. Then stop. It is quick.\n    y = x + {n}  # Done. Really.\n    return y"
    for n in range(30)
)


def chunks(id, text, limit=40, title="", overlap="auto"):
    [found] = Chunker([WordCounter()], limit, overlap).chunk_many(
        [title], [text], [outline_of_code(text) if id == "a.py" else outline_of_text(id, text)]
    )
    return found


def texts(id, text, *options):
    return [text[chunk.start : chunk.end] for chunk in chunks(id, text, *options)]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_hit_names_its_section_and_line(folder, newline):
    index = folder.build({"tenant=acme/a.md": GUIDE.replace("\n", newline), "b.txt": "Otter", "c.py": CODE})
    document = index.get("tenant=acme/a.md")
    assert (document.title, document.metadata) == ("Backups", {"weight": 3, "tenant": "acme"})
    assert [index.search(word)[0].location for word in ("nightly", "walrus", "zebra", "otter")] == [
        {"section": ["Copies"], "line": 1},
        {"section": ["Copies", "Restoring", "From tape"], "line": 9},
        {"section": ["Copies", "Costs"], "line": 19},
        {"line": 1},
    ]
    hit = index.search("step_29")[0]
    assert CODE.split("\n")[hit.location["line"] - 1] == hit.text.split("\n")[0] and hit.start
    assert Hit.from_json(json.loads(json.dumps(hit.to_json()))) == hit


def test_locations_outlast_compaction_and_an_edit_above_them(folder):
    index = folder.build({"a.md": GUIDE, "b.html": "<h1 id=x>Seals</h1>Rubber"})
    index.upsert([{"id": "r", "text": "A record"}])
    folder.run("sync", {"a.md": GUIDE.replace("Make one", "Do\nmake one")})
    index.refresh()
    index.compact()
    assert index.info()["shards"] == 1
    assert [index.search(word)[0].location for word in ("zebra", "rubber", "record")] == [
        {"section": ["Copies", "Costs"], "line": 20},
        {"section": ["Seals"], "anchor": "x"},
        {},
    ]


def test_the_models_read_headings_and_only_what_changed_is_encoded_again(folder, tmp_path):
    model = checkpoints.stanford(tmp_path / "model")
    page = "# cat\n\n## {}\n\n" + "dog apple.\n\n" * 30 + "## light\n\nlaptop\n"
    index = folder.build({"a.md": page.format("cherry")}, model=model, chunk_tokens=32)
    hits = index.search("cherry", k=99, per="chunk", mode="bm25", explain=True)
    assert len(hits) == index.info()["chunks"] - 1 > 2
    for hit in [*hits, *index.search("cherry", k=99, per="chunk", explain=True)]:
        assert sum(part.score for part in hit.explanation) == pytest.approx(hit.score, abs=1e-3)
        for part in (part for part in hit.explanation if part.field):
            assert getattr(index.get("a.md"), part.field)[part.start : part.end] == part.match.removeprefix(
                "##"
            )
    assert folder.run("sync", {"a.md": page.format("banana")}).chunks_encoded == len(hits)


@pytest.mark.parametrize("id", ["a.md", "a record"])
def test_a_table_is_cut_between_rows_and_its_header_goes_with_each_part(id):
    text = f"## Parts\n\n{TABLE}\n\nThe end."
    found = chunks(id, text)
    assert [line for each in texts(id, text) for line in each.split("\n") if line[:3] in ("| P",)][1:] == ROWS
    assert {chunk.caption for chunk in found[1:-1]} == {"Parts\nPart | Maker | Note"}


def test_a_row_that_fits_only_without_its_header_stays_whole():
    row = "| " + "word. " * 36 + "|"
    assert row in texts("a.md", f"| A long | header row | of names |\n|-|-|-|\n{row}\n{row}")


@pytest.mark.parametrize(
    ("id", "text"),
    [("a.py", CODE), ("a record", CODE), ("a.md", f"```\n{CODE}\n```"), ("a record", "\n".join(ROWS))],
    ids=range(4),
)
def test_code_and_bare_rows_are_cut_at_the_ends_of_lines(id, text):
    found = texts(id, text)
    assert len(found) > 5
    assert {line for each in found for line in each.split("\n")} == set(text.split("\n"))
    assert not any(each.endswith(":") for each in found)


MANUAL = """.. _top:

=====
:mod:`pumps` manual
=====

Intro.

Seals
-----

.. function:: seal(pump)

   Seals it. {}

=====  =====
Part   Maker
=====  =====
P1     Acme Inc.
P2     Bolt
       and Sons
=====  =====

Rubber
~~~~~~

Example::

   Fake
   ----

Costs
-----
None.
"""


def test_restructured_text_has_the_sections_that_docutils_finds():
    plain = (
        MANUAL.replace(":mod:`pumps`", "pumps")
        .replace("=====\np", "=" * 12 + "\np")
        .replace("l\n=====", "l\n" + "=" * 12)
    )
    tree = docutils.core.publish_doctree(
        plain, settings_overrides={"doctitle_xform": False, "report_level": 5}
    )

    def depth(node):
        return 0 if node is None else depth(node.parent) + (node.tagname == "section")

    expected = [(depth(title), title.astext()) for title in tree.findall(docutils.nodes.title)]
    assert [(block.level, block.name) for block in rst_blocks(MANUAL) if block.name] == expected


@pytest.mark.parametrize("limit", range(22, 60, 3))
def test_no_chunk_ends_on_a_heading_or_a_signature_or_inside_a_row(limit):
    text = MANUAL.format(paragraph(random.Random(limit)))
    for each in texts("a.rst", text, limit):
        assert not re.search(r"(\(pump\)|[^ ] ?\n[-~]+|manual\n=+|Bolt|Maker\n.*)\Z", each), each


@pytest.mark.parametrize("seed", range(8))
def test_no_neighbouring_sentences_or_phrase_is_lost_and_paragraphs_do_not_overlap(seed):
    rng = random.Random(seed)
    paragraphs = [[sentence(rng) for _ in range(rng.randint(1, 14))] for _ in range(20)]
    text = "\n\n".join(map(" ".join, paragraphs))
    found = texts("a", text)
    assert all(
        any(f"{one} {two}" in each for each in found) for own in paragraphs for one, two in pairwise(own)
    )
    for before, after in pairwise(chunks("a", text)):
        assert (after.start < before.end) == (text[before.end] != "\n")
    words = [f"w{number}" for number in range(400 + seed)]
    found = texts("a", " ".join(words))
    assert all(any(" ".join(words[at : at + 12]) in each for each in found) for at in range(len(words)))


PARTS = [
    *(
        "# A\n",
        "## B c\n\n",
        "T\n=\n",
        "Ti\n--\n",
        "| a | b. C |\n",
        "|-|-|\n",
        "```\n",
        "- x\n",
        "\n",
        "\n\n",
        "\r",
        "   ",
    ),
    *(
        ".. function:: f()\n\n",
        "==  ==\n",
        "+--+\n",
        "+==+\n",
        "::\n\n",
        "---\n",
        "One two. ",
        "word " * 9,
        "東京。",
        "\ud800",
    ),
]


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(PARTS), max_size=40).map("".join),
    st.sampled_from(["a.md", "a.rst", "a.py", "a"]),
    st.integers(8, 30),
    st.sampled_from(["auto", 0, 3]),
)
def test_any_markup_is_covered_by_chunks_that_fit(text, id, limit, overlap):
    found = chunks(id, text, limit, "", overlap)
    assert all(before.start <= after.start and before.end < after.end for before, after in pairwise(found))
    edges = [(0, 0), *found, (len(text), len(text))]
    assert not any(text[before[1] : after[0]].strip() for before, after in pairwise(edges))
    assert all(0 < WordCounter().count([text[chunk.start : chunk.end]])[0] <= limit for chunk in found)


def test_a_long_heading_is_not_stored_with_each_chunk(tmp_path):
    index = lateshard.create(tmp_path, model=None, chunk_tokens=32)
    index.upsert([{"id": "a.md", "text": f"# {'long ' * 20_000}\n\n{'Some text. ' * 20_000}"}])
    assert index.info()["bytes"]["text"] < 8 * len(index.get("a.md").text)
