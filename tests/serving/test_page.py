"""The search page, driven in headless Chromium against the real server."""

import os
import shutil
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest

import lateshard
from tests.servers import asgi_server

pytestmark = pytest.mark.slow

MARKUP = '<script>window.ran = 1</script> <img src=x onerror="window.ran = 1">'
DOCUMENTS = [
    {"id": "<u>markup</u>", "title": f"cherry {MARKUP}", "text": f"cherry {MARKUP} &amp;", "<i>": MARKUP},
    {"id": "emoji", "title": "🍌🍌 cherry", "text": "🎉👨‍👩‍👧 𠮷 banana and more", "year": 2023},
    {"id": "japanese", "text": "😀 明日の東京都の天気は雨です。", "year": 2024},
    {"id": "long", "text": "🙂 this is a word. " * 40 + "At last 🙂 the laptop.", "year": 2025},
    {"id": "cat", "text": "the cat and the dog", "year": 2024, "serial": 2**63 + 1},
    {"id": "dog", "text": "a dog with an apple", "year": 2025, "serial": 2**63},
]
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # The flags above leave a few look-ups of Google's hosts.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on PATH")
    from playwright import sync_api

    sync_api.expect.set_options(timeout=120_000)
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="module")
def folder(browser, tmp_path_factory, model, splade_model):
    folder = tmp_path_factory.mktemp("page")
    lateshard.create(folder / "docs", model, splade_model=splade_model).upsert(DOCUMENTS)
    lateshard.create(folder / "words", None).upsert([{"id": "only", "text": f"## {MARKUP}\n\na dog"}])
    return folder


@pytest.fixture(scope="module")
def index(folder):
    return lateshard.open(folder / "docs")


@pytest.fixture(scope="module")
def url(folder):
    with asgi_server([folder / "docs", folder / "words"]) as url:
        yield url


@pytest.fixture
def page(browser):
    """Fails the test if a script fails, the security policy blocks something, or another host is asked."""
    faults = []
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    page.set_default_timeout(120_000)
    page.on("pageerror", faults.append)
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
    visit(page, url, q="dog", index="docs")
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


def test_nothing_is_searched_while_japanese_is_being_composed(page, url):
    queries = []
    page.on("request", lambda sent: sent.method == "POST" and queries.append(sent.post_data_json["query"]))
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
