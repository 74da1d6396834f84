"""The documents of the page's tests, and ways to look at the page."""

from urllib.parse import parse_qs, urlencode, urlsplit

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
