"""What the page shows of its hits, at each size."""

import re

import pytest

from tests.serving.page.driving import (
    DOCUMENTS,
    MARKUP,
    RAIN,
    SIZES,
    address,
    expect,
    ids,
    inspect,
    visit,
)

pytestmark = pytest.mark.slow


def test_modes_stand_side_by_side_with_the_index_s_own_hits(page, url, index):
    page.goto(url)
    page.get_by_label("Query").fill("dog apple")
    expect(page.locator("#results .column")).to_have_count(4)

    for mode in ("maxsim", "splade", "bm25", "hybrid"):
        assert ids(page, mode) == [hit.id for hit in index.search("dog apple", mode=mode)]
    assert len({column.bounding_box()["y"] for column in page.locator("#results .column").all()}) == 1
    assert address(page)["q"] == ["dog apple"]


def test_markup_in_a_document_or_an_address_stays_text(page, url):
    visit(page, url, q=f"cherry {MARKUP}")
    for mode in ("maxsim", "splade", "bm25", "hybrid"):
        page.locator(f"#results .column.{mode} .hit[data-id='<u>markup</u>']").click()
        assert page.locator("#inspector .passage p").text_content() in DOCUMENTS[0]["text"]
        assert page.locator("#inspector h2").text_content() == DOCUMENTS[0]["title"]
        assert page.locator("#inspector .metadata").text_content() == f"<i>{MARKUP}"
        assert page.locator(":is(main, aside) :is(script, img, u)").count() == 0
        page.keyboard.press("Escape")
    assert page.evaluate("window.ran") is None

    visit(page, url, q="dog", index=MARKUP)
    expect(page.get_by_role("alert")).to_contain_text(f"no index named “{MARKUP}”")


def test_a_hit_says_where_it_is(page, url):
    visit(page, url, q="dog", index="words")
    assert page.locator(".hit .where").text_content() == MARKUP
    assert inspect(page, "bm25").locator(".where").text_content() == MARKUP


@pytest.mark.parametrize(
    ("word", "mode"),
    [("banana", "bm25"), ("banana", "maxsim"), ("東京都", "bm25"), ("東京都", "maxsim"), ("laptop", "bm25")],
)
def test_highlights_count_code_points_from_the_chunk_s_start(page, url, index, word, mode):
    [hit] = index.search(word, mode=mode, must=word)
    visit(page, url, q=word, mode=mode, must=word)
    assert page.locator(".hit mark").all_text_contents() == [word]
    assert inspect(page, mode).locator(".passage p").text_content() == hit.text


def test_heat_map_has_a_cell_for_each_pair_of_tokens(page, url, index):
    expected = index.search("cat dog", must="cat", heat_map=True)[0].heat_map
    visit(page, url, q="cat dog", must="cat")
    panel = inspect(page, "maxsim")

    assert panel.locator("thead th").all_text_contents() == expected.tokens
    best = panel.locator("td.best").evaluate_all("cells => cells.map(cell => cell.title.split(':')[0])")
    assert best == ["cat × cat", "dog × dog"]

    panel.get_by_role("checkbox").check()
    shown = panel.locator("tbody td").evaluate_all(
        "cells => cells.map(cell => +cell.title.split(': ').pop())"
    )
    assert shown == pytest.approx([value for row in expected.similarities for value in row], abs=0.011)


def test_splade_s_terms_have_weights_and_expansion_is_marked(page, url, index):
    parts = index.search("cat dog", mode="splade", explain=True)[0].explanation
    assert {part.expansion for part in parts} == {True, False}
    visit(page, url, q="cat dog")
    panel = inspect(page, "splade")

    rows = panel.locator(".bars li").evaluate_all(
        "rows => rows.map(row => [row.firstChild.title, +row.lastChild.innerText])"
    )
    assert {name.removesuffix(": added by the model"): score for name, score in rows} == pytest.approx(
        {part.term: part.score for part in parts}, abs=0.011
    )
    marked = panel.locator(".bars .expansion span").all_text_contents()
    assert sorted(marked) == sorted(f"+{part.term}" for part in parts if part.expansion)


def test_a_dark_narrow_screen_needs_no_sideways_scrolling(page, url):
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 340, "height": 700})
    visit(page, url, q="cherry laptop")
    panel = inspect(page, "maxsim")

    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert panel.evaluate("panel => panel.scrollWidth") <= 340
    background = page.evaluate(r"getComputedStyle(document.body).backgroundColor.match(/\d+/g).map(Number)")
    assert max(background) < 64


def test_every_occurrence_is_marked_in_the_text_and_the_title(page, url):
    visit(page, url, index="library", q="梅雨")
    assert page.locator(".hit p mark").all_text_contents() == ["梅雨"] * RAIN.count("梅雨")
    assert page.locator(".hit h3 mark").all_text_contents() == ["梅雨"]

    visit(page, url, index="library", q="pumps", must="cafe", k=1)
    assert page.locator(".hit mark").all_text_contents() == ["Pump", "pump", "pumps", "PUMP", "café"]


def test_a_fragment_looks_like_one_and_its_whole_document_opens(page, url):
    visit(page, url, q="laptop", mode="bm25")
    panel = inspect(page, "bm25")
    expect(panel.locator("p.follows")).to_be_visible()
    panel.get_by_role("button", name="Show the whole document").click()
    expect(panel.locator("p.whole")).to_have_text(DOCUMENTS[3]["text"])
    expect(panel.locator(".own mark")).to_be_in_viewport()

    visit(page, url, q="apple", mode="bm25")
    assert inspect(page, "bm25").get_by_role("button", name="Show the whole document").count() == 0


def test_a_card_has_its_title_and_metadata_and_only_an_address_is_a_link(page, url):
    page.set_viewport_size({"width": 390, "height": 844})
    visit(page, url, index="library", q="pump", k=1)
    assert page.locator(".hit button").evaluate("title => title.scrollHeight <= title.clientHeight + 1")
    expect(page.locator(".hit .metadata")).to_contain_text("teamops")
    links = inspect(page, "bm25").locator("a")
    assert links.evaluate_all("links => links.map(link => link.href)") == ["https://example.com/0"]


def test_the_heat_map_s_rows_add_up_to_the_score(page, url, index):
    visit(page, url, q="cat dog", must="cat")
    shown, _, hidden = map(
        float, re.findall(r"-?\d[\d.]*\d|\d", inspect(page, "maxsim").locator("h3 small").inner_text())
    )
    assert shown == pytest.approx(
        sum(map(float, page.locator(".heat tbody b").all_text_contents())), abs=0.02
    )
    assert shown + hidden == pytest.approx(index.search("cat dog", must="cat")[0].score, abs=0.02)


@pytest.mark.parametrize("size", SIZES)
def test_every_mode_and_the_heat_map_can_be_seen(page, url, size):
    width, height = SIZES[size]
    page.set_viewport_size({"width": width, "height": height})
    visit(page, url, q="cat dog")
    tops = [column.bounding_box()["y"] for column in page.locator("#results .column:visible").all()]
    assert tops == tops[:1] * (1 if "phone" in size else 4)
    if "phone" in size:
        for name, mode in {"Hybrid": "hybrid", "MaxSim": "maxsim"}.items():
            page.locator("#tabs").get_by_role("button", name=name).click()
            expect(page.locator("#results .column:visible")).to_have_attribute("data-mode", mode)
    for row in inspect(page, "maxsim").locator("tbody th").all():
        expect(row).to_be_in_viewport(ratio=0.9)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
