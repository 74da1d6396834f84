"""Typing, filtering, paging and going back, and what the page does when a request fails."""

import threading

import pytest

import lateshard
from tests.servers import asgi_server, eventually
from tests.serving.page.driving import (
    DOCUMENTS,
    address,
    expect,
    ids,
    inspect,
    visit,
)

pytestmark = pytest.mark.slow


def test_filters_and_must_terms_narrow_the_hits_and_going_back_restores_them(page, url):
    visit(page, url, q="dog", mode="maxsim")
    cards = page.locator(".hit")
    page.get_by_label("Must hold").fill('dog　"an apple"')
    page.keyboard.press("Enter")
    expect(cards).to_have_count(1)
    assert ids(page, "maxsim") == ["dog"]

    page.go_back()
    expect(cards).to_have_count(len(DOCUMENTS))
    expect(page.get_by_label("Must hold")).to_have_value("")

    page.get_by_label("Filter").fill(f'{{"serial": {2**63 + 1}}}')
    page.keyboard.press("Enter")
    expect(cards).to_have_count(1)
    assert ids(page, "maxsim") == ["cat"]
    expect(inspect(page, "maxsim")).to_contain_text(str(2**63 + 1))


def test_a_metadata_value_filters_by_itself(page, url):
    visit(page, url, q="cat", mode="maxsim", filter='{"id": {"$in": ["cat", "dog", "japanese"]}}')
    page.locator(".hit[data-id=cat]").click()
    page.locator("#inspector").get_by_role("button", name="2024").click()
    expect(page.locator(".hit")).to_have_count(2)
    assert sorted(ids(page, "maxsim")) == ["cat", "japanese"]


def test_another_index_offers_its_own_modes(page, url):
    visit(page, url, q="dog", index="docs", filter='{"year": 2025}')
    page.get_by_label("Index").select_option("words")
    expect(page.locator("#results .column")).to_have_count(1)
    assert ids(page, "bm25") == ["only"]
    assert address(page)["index"] == ["words"]


def test_errors_name_their_cause_and_leave_no_old_hits(page, url):
    visit(page, url, q="dog")
    page.get_by_label("Filter").fill('{"colour": "red"}')
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("colour")
    assert page.locator(".hit").count() == 0

    page.route("**/search", lambda route: route.fulfill(status=502, body="<h1>Bad gateway</h1>"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("status 502")

    page.context.set_offline(True)
    page.unroute("**/search")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")


def test_nothing_is_searched_while_japanese_is_being_composed(page, url, browser):
    if browser.browser_type.name != "chromium":
        pytest.skip("Only Chromium can play an input method.")
    queries = []
    page.on(
        "request", lambda sent: sent.url.endswith("/search") and queries.append(sent.post_data_json["query"])
    )
    page.clock.install()
    page.goto(f"{url}/?mode=bm25")
    expect(page.get_by_label("Query")).to_be_focused()

    input_method = page.context.new_cdp_session(page)
    input_method.send(
        "Input.imeSetComposition", {"text": "とうきょう", "selectionStart": 5, "selectionEnd": 5}
    )
    page.clock.run_for(5_000)
    page.locator("#search").evaluate("form => form.requestSubmit()")
    input_method.send("Input.insertText", {"text": "東京"})
    page.clock.run_for(5_000)

    expect(page.locator(".hit mark")).to_have_text("東京")
    assert queries == ["東京"]


def test_the_keyboard_reaches_a_hit_and_its_explanation(page, url):
    visit(page, url, q="dog")
    for key in ("ArrowDown", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#inspector.splade")).to_be_focused()

    page.keyboard.press("Escape")
    expect(page.locator("#inspector")).to_be_hidden()
    expect(page.locator("#results .splade .hit button").nth(1)).to_be_focused()

    page.keyboard.press("/")
    expect(page.get_by_label("Query")).to_be_focused()
    expect(page.get_by_label("Query")).to_have_value("dog")


def test_the_key_is_asked_for_and_stays_out_of_the_address(page, folder):
    key = "a-key-for-this-test-only"
    with asgi_server([folder / "words"], api_key=key) as url:
        page.goto(f"{url}/?q=dog")
        page.get_by_label("API key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("refused that key")

        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.locator(".hit")).to_have_count(1)
        page.reload()
        expect(page.locator(".hit")).to_have_count(1)
        assert key not in page.url
        assert page.evaluate("localStorage.length") == 0


def test_must_hold_searches_with_no_query(page, url):
    page.goto(f"{url}/?index=library")
    page.get_by_label("Must hold").fill("梅雨")
    page.get_by_label("Query").focus()
    expect(page.locator(".hit")).to_have_count(1)


def test_more_hits_come_on_demand_and_the_address_may_ask_for_any_number(page, url, folder):
    visit(page, url, index="library", q="pump", k=30)
    expect(page.locator(".hit")).to_have_count(30)
    page.get_by_role("button", name="More hits").click()
    expect(page.locator(".hit button").nth(30)).to_be_focused()
    assert ids(page, "bm25") == [hit.id for hit in lateshard.open(folder / "library").search("pump", 45)]
    expect(page.get_by_role("button", name="More hits")).to_be_hidden()


def test_facets_filter_and_a_value_is_added_only_once(page, url):
    visit(page, url, index="library", q="pump", k=20)
    chip = page.locator("#facets").get_by_role("button", name="sales")
    expect(chip).to_have_text("sales15")
    chip.click()
    expect(page.locator(".hit")).to_have_count(15)
    inspect(page, "bm25").get_by_role("button", name="sales").click()
    expect(page.locator("#inspector")).to_be_hidden()
    expect(page.get_by_label("Filter")).to_have_value('{"team":"sales"}')

    expect(chip).to_have_attribute("aria-pressed", "true")
    chip.click()
    expect(page.locator(".hit")).to_have_count(20)


def test_a_filter_applies_on_leaving_its_field(page, url):
    visit(page, url, index="library", q="pump", k=20)
    for text, count in {'{"team": "hr"}': 15, "": 20}.items():
        page.get_by_label("Filter").fill(text)
        page.get_by_label("Query").focus()
        expect(page.locator(".hit")).to_have_count(count)


def test_back_closes_the_panel_and_then_goes_through_typed_searches(page, url):
    page.goto(f"{url}/?mode=bm25")
    for query, first in {"apple": "dog", "banana": "emoji", "laptop": "long"}.items():
        page.get_by_label("Query").fill(query)
        expect(page.locator(".hit").first).to_have_attribute("data-id", first)
    panel = inspect(page, "bm25")
    page.evaluate("history.back()")
    expect(panel).to_be_hidden()
    expect(page.get_by_label("Query")).to_have_value("laptop")

    inspect(page, "bm25").get_by_role("button", name="Close").click()
    for query in ("banana", "apple"):
        page.evaluate("history.back()")
        expect(page.get_by_label("Query")).to_have_value(query)


def test_a_slow_search_says_so_keeps_the_focus_and_updates_the_count(page, tmp_path, monkeypatch):
    index = lateshard.create(tmp_path / "docs", None)
    index.upsert(DOCUMENTS)
    with asgi_server(tmp_path / "docs") as url:
        visit(page, url, q="dog")
        version = index.upsert([{"id": "new", "text": "dog dog"}]).version
        eventually(lambda: url.service.indexes["docs"].version == version)
        loaded, released = url.service.indexes["docs"].loaded, threading.Event()
        find = loaded.find
        monkeypatch.setattr(loaded, "find", lambda *asked: released.wait(60) and find(*asked))
        page.keyboard.press("Enter")
        expect(page.get_by_text("Searching…")).to_be_visible()
        page.locator(".hit[data-id=cat] button").focus()
        released.set()

        expect(page.locator(".hit")).to_have_count(3)
        expect(page.locator(".hit[data-id=cat] button")).to_be_focused()
        expect(page.locator("#facts")).to_contain_text("7 documents")
        expect(page.get_by_text("Searching…")).to_be_hidden()


def test_a_failed_first_load_can_be_tried_again(page, url, monkeypatch):
    monkeypatch.setattr(url.service, "names", None)
    visit(page, url, q="dog")
    monkeypatch.undo()
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#results .column")).to_have_count(4)
