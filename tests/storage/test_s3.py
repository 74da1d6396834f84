"""S3 that fails for a while, throttles the hint, or is used on both sides of a fork."""

import itertools
import multiprocessing
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from lateshard.indexing.core.errors import StoreError
from lateshard.indexing.storage import hints, s3
from lateshard.indexing.storage.commit_files import HINT, Hint
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.sealed import unseal
from lateshard.indexing.storage.store import Store
from tests.s3 import error_reply
from tests.storage.history import add, contents, keys


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(s3, "LONGEST_PAUSE", 0.01)
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)


def fail(proxy, reply, times=None):
    """Answers the next requests with `reply(request)`, and gives the list of them."""
    failed = []

    def meddle(request):
        if len(failed) == times:
            return request.forward()
        failed.append(request.path)
        return reply(request)

    proxy.meddle = meddle
    return failed


def cut_short(request):
    status, headers, body = request.forward()
    return status, headers, body[:-1]


@pytest.mark.parametrize("answer", [(500, "InternalError"), (503, "SlowDown"), (429, "TooManyRequests")])
def test_every_call_waits_out_a_bad_spell(s3_url, s3_proxy, tmp_path, answer):
    store = Store(s3_url)
    calls = [
        (lambda: store.write("a/b", b"data"), None),
        (lambda: store.read("a/b"), b"data"),
        (lambda: store.exists("a/b"), True),
        (lambda: store.children("a"), ["b"]),
        (lambda: [entry.key for entry in store.list()], ["a/b"]),
        (lambda: store.download("a/b", tmp_path / "copy"), None),
        (lambda: store.create("a/c", b""), True),
        (lambda: store.delete(["a/c"]), None),
    ]
    for call, expected in calls:
        failed = fail(s3_proxy, lambda _: error_reply(*answer), times=8)
        assert (call(), len(failed)) == (expected, 8)


def test_a_commit_that_took_effect_behind_an_error_is_published_once(s3_url, s3_proxy):
    log = Log(Store(s3_url))
    add(log, "a")

    def meddle(request):
        reply = request.forward()
        return (
            error_reply(500, "InternalError")
            if "If-None-Match" in request.headers and reply[0] == 200
            else reply
        )

    s3_proxy.meddle = meddle
    assert (add(log, "b").version, contents(log)) == (2, ["a", "b"])


@pytest.mark.parametrize("attempts", [None, "4"])
def test_a_body_that_is_cut_short_is_read_again(s3_url, s3_proxy, monkeypatch, attempts):
    if attempts:
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", attempts)
    store = Store(s3_url)
    store.write("a", b"data")
    failed = fail(s3_proxy, cut_short, times=2)
    assert (store.read("a"), len(failed)) == (b"data", 2)


@pytest.mark.parametrize("place", ["environment", "file"])
@pytest.mark.parametrize("attempts", [1, 9])
def test_the_users_number_of_attempts_is_kept(s3_url, s3_proxy, monkeypatch, tmp_path, place, attempts):
    if place == "file":
        (tmp_path / "config").write_text(f"[default]\nmax_attempts = {attempts}\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    else:
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", str(attempts))
    failed = fail(s3_proxy, lambda _: error_reply(503, "SlowDown"))
    with pytest.raises(StoreError, match="SlowDown"):
        Store(s3_url).read("a")
    assert len(failed) == attempts


def test_patience_ends_and_the_calls_that_follow_do_not_wait_again(s3_url, s3_proxy, monkeypatch):
    monkeypatch.setattr(s3, "FIRST_PATIENCE_SECONDS", 0)
    store, failed = Store(s3_url), fail(s3_proxy, lambda _: error_reply(500, "InternalError"))
    with pytest.raises(StoreError, match="InternalError"):
        store.read("a")
    botocores_own = len(failed)
    monkeypatch.setattr(s3, "FIRST_PATIENCE_SECONDS", 60)
    with pytest.raises(StoreError, match="InternalError"):
        store.read("a")
    assert len(failed) == 2 * botocores_own


def test_a_refusal_is_not_repeated(s3_url, s3_proxy):
    failed = fail(s3_proxy, lambda _: error_reply(403, "AccessDenied"))
    with pytest.raises(StoreError, match="credentials"):
        Store(s3_url).read("a")
    assert len(failed) == 1


def hinted(store):
    return unseal(Hint, store.read(HINT), HINT).number


def test_commits_do_not_wait_for_the_hint_and_only_the_newest_follows(s3_url, s3_proxy):
    log, released, sent = Log(Store(s3_url)), threading.Event(), itertools.count()

    def meddle(request):
        if request.command == "PUT" and request.path.endswith(HINT):
            next(sent)
            released.wait(60)
        return request.forward()

    s3_proxy.meddle = meddle
    for name in "abcde":
        add(log, name)
    assert contents(log) == list("abcde") and HINT not in keys(log)
    released.set()
    hints.flush(60)
    assert hinted(log.store) == 5 and next(sent) <= 2


def test_a_late_hint_does_not_land_where_the_index_has_been_deleted(s3_url, monkeypatch):
    monkeypatch.setattr(hints, "PAUSE_SECONDS", 60)
    log = Log(Store(s3_url))
    add(log, "a")
    while HINT not in keys(log):
        pass
    add(log, "b")
    log.store.delete(keys(log))
    hints.flush(60)
    assert keys(log) == set()


def test_a_process_that_ends_leaves_its_last_hint(s3_url):
    code = f"from tests.storage.history import *; log = Log(Store({s3_url!r})); add(log, 'a'); add(log, 'b')"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)
    assert hinted(Store(s3_url)) == 2


@pytest.mark.parametrize("kind", ["local", "s3"])
def test_a_forked_child_writes_and_its_parent_goes_on(kind, request):
    log = Log(Store(request.getfixturevalue(f"{kind}_url")))
    add(log, "parent")
    child = multiprocessing.get_context("fork").Process(target=add, args=(log, "child"), daemon=True)
    with log._lock:  # As it is while another thread polls.
        child.start()
    child.join(60)
    assert child.exitcode == 0
    add(log, "again")
    assert contents(log) == ["parent", "child", "again"]
