"""A store on which a commit would be unsafe is refused when a write begins."""

import errno
import os
import shutil

import pytest

from lateshard.indexing.core.errors import StoreError
from lateshard.indexing.storage.commit import begin
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.upkeep.gc import collect
from tests.faults import FaultyStore
from tests.s3 import error_reply
from tests.storage.history import add, keys, reopen, replace


def refusing(number):
    def link(*_):
        raise OSError(number, os.strerror(number))

    return link


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(
    "link", [*map(refusing, (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)), shutil.copyfile]
)
def test_a_disk_without_hard_links_is_refused(local_url, monkeypatch, link, exists):
    log = Log(Store(local_url))
    if exists:
        add(log, "a")
    before = keys(log)
    monkeypatch.setattr(os, "link", link)
    with pytest.raises(StoreError, match=f"{local_url} has no working hard links"):
        begin(reopen(log), resumable=True)
    assert keys(log) == before


def ignoring(request):
    reply = request.forward()
    return (200, {}, b"") if reply[0] == 412 else reply


def answering(status, code):
    return lambda request: (
        error_reply(status, code) if "If-None-Match" in request.headers else request.forward()
    )


@pytest.mark.parametrize(
    ("meddle", "fault"),
    [
        (ignoring, "ignores the condition"),
        (answering(501, "NotImplemented"), "NotImplemented"),
        (answering(400, "InvalidArgument"), "InvalidArgument"),
    ],
)
def test_a_store_without_conditional_writes_is_refused(s3_url, s3_proxy, meddle, fault):
    s3_proxy.meddle = meddle
    log = Log(Store(s3_url))
    with pytest.raises(StoreError, match=f"{s3_url} has no working conditional writes .*{fault}"):
        begin(log)
    assert keys(log) == set()


def test_gc_deletes_nothing_on_such_a_store(s3_url, s3_proxy):
    log = Log(Store(s3_url))
    old = replace(log, "a").files()[0]
    replace(log, "b")
    s3_proxy.meddle = ignoring
    with pytest.raises(StoreError, match="conditional writes"):
        collect(reopen(log, ahead=60), 0, 0)
    assert old.key in keys(log)


def test_a_store_that_takes_no_write_at_all_is_not_blamed_for_its_conditions(s3_url, s3_proxy):
    s3_proxy.meddle = lambda request: (
        error_reply(403, "AccessDenied") if request.command == "PUT" else request.forward()
    )
    with pytest.raises(StoreError, match=r"AccessDenied.*credentials"):
        begin(Log(Store(s3_url)))


def test_a_store_is_tried_once(local_url):
    log = Log(FaultyStore(local_url))
    add(log, "a")
    add(log, "b")
    assert log.store.calls.count(("probe", "")) == 1
