"""Every store call of every write fails in turn: before it takes effect, and after."""

import contextlib
import uuid

import pytest

from lateshard.api.index import Index
from lateshard.indexing.core.errors import StoreError
from lateshard.indexing.core.runner import InProcess
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.upkeep.gc import collect
from lateshard.indexing.upkeep.maintain import maintain
from lateshard.indexing.upkeep.merge_policy import FAN_IN
from tests.faults import FaultyStore, every_fault
from tests.writing.site import Site, own_documents, records, texts, without

SOURCE = texts(6)
OLD = without(SOURCE, "d5") | {"a": "cat"}
EDITED = without(SOURCE, "d0", "d5") | {"d1": "dog", "b": "apple"}

# Each operation, and what the index holds after it.
OPERATIONS = {
    "upsert": (lambda site, store: Index(Log(store)).upsert(records({"d1": "dog"})), OLD | {"d1": "dog"}),
    "delete": (lambda site, store: Index(Log(store)).delete(["d1"]), without(OLD, "d1")),
    "compact": (lambda site, store: Index(Log(store)).compact(), OLD),
    "rollback": (lambda site, store: Index(Log(store)).rollback(1), SOURCE),
    "gc": (lambda site, store: collect(Log(store), 0, 0), OLD),
    "sync": (lambda site, store: site.run("sync", EDITED, store=store), EDITED | {"a": "cat"}),
    "bulk upsert": (lambda site, store: site.run("upsert", EDITED, store=store), OLD | EDITED),
    "rebuild": (lambda site, store: site.run("build", EDITED, store=store, bits=4), EDITED | {"a": "cat"}),
    "retrain": (lambda site, store: site.run("retrain", store=store), OLD),
}


def run_every_fault(original, operation, old, new, crash):
    """In memory, where reading a shard is a store call too."""
    files = {key: Store(original.url).read(key) for key in original.keys()}  # noqa: SIM118
    site = Site(original.source.parent, f"memory://{uuid.uuid4().hex}/index")

    def restore():
        store = Store(site.url)
        store.delete(site.keys())
        for key, data in files.items():
            store.write(key, data)
        return site.url

    outcomes = set()
    for store in every_fault(restore, crash):
        acknowledged = False
        with contextlib.suppress(StoreError):
            operation(site, store)
            acknowledged = True
        found = site.texts() if site.log().tip() else None
        assert found in ([new] if acknowledged else [old, new]), store
        outcomes.add(acknowledged)
        if not acknowledged:
            operation(site, Store(site.url))
        site.sweep()
        assert site.texts() == new, store
    assert outcomes == {False, True}
    Store(site.url).delete(site.keys())


def prepare(site, model="none"):
    site.build(SOURCE, model)
    site.upsert(a="cat")
    site.delete("d5")


def cases():
    for name in [name for name in OPERATIONS if name != "retrain"]:
        yield pytest.param(name, True, marks=[pytest.mark.slow] * (name in ("bulk upsert", "rebuild")))
        yield pytest.param(name, False, marks=pytest.mark.slow)


@pytest.mark.parametrize(("name", "crash"), list(cases()))
def test_a_fault_leaves_the_old_version_or_the_new(site, name, crash):
    prepare(site)
    operation, new = OPERATIONS[name]
    run_every_fault(site, operation, OLD, new, crash)


def dying_after_its_commit(site):
    store = FaultyStore(site.url, crash=True)
    store.once("create", lambda: setattr(store, "failed", True), "commits/", after=True)
    return store


@pytest.mark.parametrize("name", [name for name in OPERATIONS if name not in ("gc", "retrain")])
def test_a_write_reports_its_version_though_the_store_dies_just_after(site, name):
    prepare(site)
    operation, new = OPERATIONS[name]
    result = operation(site, dying_after_its_commit(site))
    assert (getattr(result, "version", result), site.open().version, site.texts()) == (4, 4, new)


def test_maintain_names_the_version_that_it_published_before_it_failed(site):
    prepare(site)
    with pytest.raises(StoreError, match="Version 4 was published"):
        maintain(Log(dying_after_its_commit(site)), InProcess())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sync", "retrain"])
def test_a_fault_while_encoding_leaves_the_old_version_or_the_new(site, model, name):
    prepare(site, model)
    operation, new = OPERATIONS[name]
    run_every_fault(site, operation, OLD, new, crash=True)


@pytest.mark.slow
@pytest.mark.parametrize("crash", [False, True])
def test_a_fault_in_a_first_build_leaves_no_index_or_a_whole_one(site, crash):
    def build(site, store):
        site.run("build", SOURCE, store=store, model="none")

    run_every_fault(site, build, None, SOURCE, crash)


@pytest.mark.slow
def test_a_fault_in_an_upsert_that_trains_and_then_compacts_loses_nothing(site):
    site.build({})
    small = texts(FAN_IN)
    for id, text in list(small.items())[1:]:
        site.upsert(**{id: text})

    def upsert(site, store):
        Index(Log(store)).upsert([*own_documents(1), *records({"d0": small["d0"]})])

    run_every_fault(site, upsert, without(small, "d0"), small | {"v0": ""}, crash=False)
