"""A source file and an index beside it, and ways to look at the index as a new reader would."""

import numpy as np

import lateshard
from lateshard.indexing.core.runner import InProcess
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.sources.document import from_table
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.upkeep.after_write import run_and_tidy
from lateshard.indexing.upkeep.gc import collect
from lateshard.indexing.upkeep.verify import verify
from lateshard.indexing.writing.job import Job
from lateshard.indexing.writing.request import Request
from tests import indexes


def texts(count, prefix="d", words=12):
    return {f"{prefix}{number}": indexes.sentence(f"{prefix}{number}", words) for number in range(count)}


def records(documents):
    return [{"id": id, "text": text} for id, text in documents.items()]


def without(documents, *ids):
    return {id: text for id, text in documents.items() if id not in ids}


def counts(report):
    return report.added, report.updated, report.deleted, report.unchanged


def before(name, *actions):
    """A `step` for a job, which runs the next of some actions whenever the named stage is about to start."""
    waiting = list(actions)

    def step(stage_name, stage):
        if stage_name == name and waiting:
            waiting.pop(0)()
        return stage()

    return step


class Site:
    def __init__(self, folder, url=None):
        folder.mkdir(exist_ok=True)
        self.url = url or str(folder / "index")
        self.source = folder / "source.jsonl"

    def log(self):
        return Log(Store(self.url))

    def open(self, **options):
        return lateshard.open(self.url, **options)

    def job(self, operation, documents=None, store=None, **settings):
        """`documents`, as texts by id or as records, replace the source."""
        if operation == "retrain":
            return Job(Log(store or Store(self.url)), Request(operation=operation, index=self.url))
        if documents is not None:
            indexes.write_jsonl(self.source, records(documents) if isinstance(documents, dict) else documents)
        return indexes.job(operation, self.url, self.source, store=store, **settings)

    def run(self, operation, documents=None, step=None, **settings):
        return run_and_tidy(self.job(operation, documents, **settings), InProcess(), *filter(None, [step]))

    def build(self, documents, model="none", **settings):
        self.run("build", documents, model=model, **settings)
        return documents

    def upsert(self, **documents):
        return self.open().upsert(records(documents))

    def delete(self, *ids):
        return self.open().delete(ids)

    def sweep(self):
        return collect(self.log(), retain_seconds=0, grace_seconds=0)

    def documents(self):
        log = self.log()
        catalog = Catalog(log.store, log.head())
        found = from_table(catalog.table(np.flatnonzero(catalog.live)))
        assert len({document.id for document in found}) == len(found), "an id is live twice"
        return {document.id: document for document in found}

    def texts(self):
        """What the index holds, once all of its files are known to be whole."""
        assert verify(self.log()).problems == ()
        return {id: document.text for id, document in self.documents().items()}

    def keys(self):
        return {entry.key for entry in Store(self.url).list()}


def scores(index, query, mode, **options):
    hits = index.search(query, k=1000, mode=mode, per="chunk", exact=True, **options)
    return {(hit.id, hit.start, hit.end): hit.score for hit in hits}


def own_documents(count, subject=0, prefix="v", length=12):
    """Token vectors as a model gives them: near their token's, and pulled by the document's topic."""
    chooser = np.random.default_rng([subject, count])
    meanings = np.random.default_rng(subject).standard_normal((300, 32))
    token_ids = (300 * chooser.random((count, length)) ** 2).astype(int)
    vectors = meanings[token_ids] + 0.4 * chooser.standard_normal((count, 1, 32))
    vectors += 0.2 * chooser.standard_normal(vectors.shape)
    vectors = (vectors / np.linalg.norm(vectors, axis=2, keepdims=True)).astype(np.float32)
    return [
        {"id": f"{prefix}{row}", "vectors": vectors[row], "token_ids": token_ids[row] + 200 * subject}
        for row in range(count)
    ]


def recall(index, queries, vectors):
    """The overlap of the top 10 with that of exhaustive MaxSim over `vectors`, a matrix for each id."""
    ids, joined = list(vectors), np.concatenate(list(vectors.values()))
    starts = np.cumsum([0, *map(len, vectors.values())])[:-1]
    found = 0
    for query in queries:
        true = np.maximum.reduceat(query @ joined.T, starts, axis=1).sum(axis=0)
        best = {ids[row] for row in np.argsort(-true)[:10]}
        found += len(best & {hit.id for hit in index.search(vectors=query)})
    return found / (10 * len(queries))
