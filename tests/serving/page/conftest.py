"""A real server, and its page in headless Chromium and Firefox."""

from urllib.parse import urlsplit

import pytest

import lateshard
from tests.servers import asgi_server
from tests.serving import browsers
from tests.serving.page.driving import (
    DOCUMENTS,
    LIBRARY,
    MARKUP,
    PATIENCE_MS,
)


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
