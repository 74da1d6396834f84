"""Random histories of every kind of write, against a dictionary and against a fresh build."""

import random

import pytest

from lateshard.indexing.core.errors import NotFoundError
from lateshard.indexing.core.runner import InProcess
from lateshard.indexing.upkeep.maintain import maintain
from tests.indexes import WORDS, sentence
from tests.writing.site import Site, counts, scores

IDS = [f"d{number}" for number in range(24)]


class History:
    """`held` maps each id to its record, and whether that came from the source."""

    def __init__(self, site, seed, settings):
        self.site, self.random, self.settings = site, random.Random(seed), settings
        self.source = {id: self.record(id) for id in IDS[:12]}
        site.run("build", list(self.source.values()), **settings)
        self.held = {id: (record, True) for id, record in self.source.items()}
        self.index = site.open()
        self.versions = {1: self.held}

    def record(self, id, old=None):
        """A new record, or an edit of one that keeps some or all of its chunks."""
        new = " ".join(sentence(self.random.random()) for _ in range(self.random.choice([1, 1, 2, 9])))
        edits = [old["text"], f"{old['text']} {new}"[-900:], old["text"][:40]] if old else []
        return {
            "id": id,
            "text": self.random.choice([new, *edits]),
            "metadata": {"n": self.random.randrange(2)},
        }

    def some(self):
        return self.random.sample(IDS, self.random.randint(1, 4))

    def changed(self):
        return {id: self.record(id, self.held.get(id, [None])[0]) for id in self.some()}

    def expect(self, report, given, from_source, removed=()):
        added = len(given.keys() - self.held.keys())
        same = sum(self.held.get(id, [None])[0] == record for id, record in given.items())
        deleted = len(self.held.keys() & set(removed))
        assert counts(report) == (added, len(given) - added - same, deleted, same)
        self.held = {id: entry for id, entry in self.held.items() if id not in removed}
        self.held |= {id: (record, from_source) for id, record in given.items()}

    def upsert(self):
        given = self.changed()
        self.expect(self.index.upsert(given.values()), given, False)

    def bulk_upsert(self):
        given = self.changed()
        self.expect(self.site.run("upsert", list(given.values())), given, False)

    def delete(self):
        ids = self.some()
        self.expect(self.index.delete(ids), {}, False, ids)

    def sync(self, operation="sync", **settings):
        gone, prune = self.some(), self.random.random() < 0.2
        self.source = {id: record for id, record in self.source.items() if id not in gone} | self.changed()
        report = self.site.run(operation, list(self.source.values()), prune=prune, max_deleted=1, **settings)
        lacking = [
            id for id, (_, sourced) in self.held.items() if id not in self.source and (sourced or prune)
        ]
        self.expect(report, self.source, True, lacking)

    def rebuild(self):
        self.sync("build", bits=self.random.choice([2, 4]))

    def compact(self):
        self.index.compact()

    def maintain(self):
        maintain(self.site.log(), InProcess())

    def rollback(self):
        version = self.random.choice(list(self.versions))
        self.index.rollback(version)
        self.held = self.versions[version]

    def gc(self):
        head = self.site.sweep().version
        for version in self.versions.keys() - {head}:
            with pytest.raises(NotFoundError):
                self.index.rollback(version)
        self.versions = {}

    def reopen(self):
        self.index = self.site.open()

    def check(self):
        index, records = self.index, {id: record for id, (record, _) in self.held.items()}
        index.refresh()
        self.versions[index.version] = self.held
        found = self.site.documents()
        assert {
            id: {"id": id, "text": it.text, "metadata": it.metadata} for id, it in found.items()
        } == records
        assert len(index) == len(records)
        query = " ".join(self.random.sample(WORDS, 4))
        for mode in ("maxsim", "splade", "bm25", "hybrid"):
            hits = index.search(query, k=100, mode=mode)
            assert hits.version == index.version
            assert len({hit.id for hit in hits}) == len(hits)
            assert all(hit.text == records[hit.id]["text"][hit.start : hit.end] for hit in hits)
            assert mode != "maxsim" or len(hits) == len(records)

    def check_against_a_fresh_build(self, site):
        site.run("build", [record for record, _ in self.held.values()], **self.settings)
        fresh, query = site.open(), " ".join(self.random.sample(WORDS, 6))
        assert scores(fresh, query, "bm25") and scores(fresh, query, "splade")
        assert scores(self.index, query, "bm25") == pytest.approx(scores(fresh, query, "bm25"), rel=1e-5)
        assert scores(self.index, query, "splade") == pytest.approx(
            scores(fresh, query, "splade"), rel=2e-3, abs=2e-3
        )
        assert scores(self.index, query, "maxsim") == pytest.approx(scores(fresh, query, "maxsim"), rel=0.1)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_any_history_matches_a_dictionary_and_a_fresh_build(seed, site, tmp_path, model, splade_model):
    history = History(site, seed, {"model": model, "splade_model": splade_model})
    moves = ["upsert"] * 5 + ["delete", "sync"] * 2
    moves += ["bulk_upsert", "rebuild", "compact", "maintain", "rollback", "gc", "reopen"]
    for turn in range(3):
        for move in history.random.sample(moves, len(moves)):
            getattr(history, move)()
            history.check()
        history.check_against_a_fresh_build(Site(tmp_path / f"fresh-{turn}"))
    assert history.index.verify().ok
