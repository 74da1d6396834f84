"""The search page, driven in headless Chromium and Firefox against the real server."""

import re
import threading
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest

import lateshard
from tests.servers import asgi_server, eventually
from tests.serving import browsers

pytestmark = pytest.mark.slow

PATIENCE_MS = 15_000
MARKUP = '<script>window.ran = 1</script> <img src=x onerror="window.ran = 1">'
DOCUMENTS = [
    {"id": "<u>markup</u>", "title": f"cherry {MARKUP}", "text": f"cherry {MARKUP} &amp;", "<i>": MARKUP},
    {"id": "emoji", "title": "🍌🍌 cherry", "text": "🎉👨‍👩‍👧 𠮷 banana and more", "year": 2023},
    {"id": "japanese", "text": "😀 明日の東京都の天気は雨です。", "year": 2024},
    {"id": "long", "text": "🙂 this is a word. " * 40 + "At last 🙂 the laptop.", "year": 2025},
    {"id": "cat", "text": "the cat and the dog", "year": 2024, "serial": 2**63 + 1},
    {"id": "dog", "text": "a dog with an apple", "year": 2025, "serial": 2**63},
]
RAIN = "梅雨の話。" + "今年の梅雨は長い。" * 8
LIBRARY = [
    *(
        {
            "id": f"note-{at}",
            "title": f"Pump {at}: what to check before a long season of running without any rest",
            "text": "The pump pumps. A Pumpkin is no PUMP, and the café has a valve. " + "More words. " * at,
            "team": ["ops", "sales", "hr"][at % 3],
            "url": f"https://example.com/{at}",
            "link": "javascript:window.ran=1",
        }
        for at in range(45)
    ),
    {"id": "rain", "title": "梅雨", "text": RAIN},
]
SIZES = {"desktop": (1400, 900), "laptop": (1024, 768), "phone": (390, 844), "phone-sideways": (844, 390)}


@pytest.fixture(scope="module", params=browsers.PROGRAMS)
def browser(request):
    from playwright import sync_api

    sync_api.expect.set_options(timeout=PATIENCE_MS)
    with sync_api.sync_playwright() as playwright:
        yield (launched := browsers.launch(playwright, request.param))
        launched.close()


@pytest.fixture(scope="module")
def folder(tmp_path_factory, model, splade_model):
    folder = tmp_path_factory.mktemp("page")
    lateshard.create(folder / "docs", model, splade_model=splade_model).upsert(DOCUMENTS)
    lateshard.create(folder / "words", None).upsert([{"id": "only", "text": f"## {MARKUP}\n\na dog"}])
    lateshard.create(folder / "library", None).upsert(LIBRARY)
    return folder


@pytest.fixture(scope="module")
def index(folder):
    return lateshard.open(folder / "docs")


@pytest.fixture(scope="module")
def url(folder):
    with asgi_server([folder / "docs", folder / "words", folder / "library"]) as url:
        yield url


@pytest.fixture
def page(browser):
    """Fails the test if a script fails, the security policy blocks something, or another host is asked."""
    faults = []
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda sent: urlsplit(sent.url).hostname == "127.0.0.1" or faults.append(sent.url))
    yield page
    page.close()
    assert faults == []


def expect(locator):
    from playwright import sync_api

    return sync_api.expect(locator)


def visit(page, url, **state):
    page.goto(f"{url}/?{urlencode(state, doseq=True)}")
    page.locator("#results .column, #error:visible").first.wait_for()


def ids(page, mode):
    return page.locator(f"#results .{mode} .hit").evaluate_all("cards => cards.map(card => card.dataset.id)")


def inspect(page, mode):
    page.locator(f"#results .column.{mode} .hit").first.click()
    return page.locator("#inspector")


def address(page):
    return parse_qs(urlsplit(page.url).query)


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


def test_a_dark_narrow_screen_needs_no_sideways_scrolling(page, url):
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 340, "height": 700})
    visit(page, url, q="cherry laptop")
    panel = inspect(page, "maxsim")

    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert panel.evaluate("panel => panel.scrollWidth") <= 340
    background = page.evaluate(r"getComputedStyle(document.body).backgroundColor.match(/\d+/g).map(Number)")
    assert max(background) < 64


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


def test_every_occurrence_is_marked_in_the_text_and_the_title(page, url):
    visit(page, url, index="library", q="梅雨")
    assert page.locator(".hit p mark").all_text_contents() == ["梅雨"] * RAIN.count("梅雨")
    assert page.locator(".hit h3 mark").all_text_contents() == ["梅雨"]

    visit(page, url, index="library", q="pumps", must="cafe", k=1)
    assert page.locator(".hit mark").all_text_contents() == ["Pump", "pump", "pumps", "PUMP", "café"]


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


def test_the_heat_map_s_rows_add_up_to_the_score(page, url, index):
    visit(page, url, q="cat dog", must="cat")
    shown, _, hidden = map(
        float, re.findall(r"-?\d[\d.]*\d|\d", inspect(page, "maxsim").locator("h3 small").inner_text())
    )
    assert shown == pytest.approx(
        sum(map(float, page.locator(".heat tbody b").all_text_contents())), abs=0.02
    )
    assert shown + hidden == pytest.approx(index.search("cat dog", must="cat")[0].score, abs=0.02)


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
