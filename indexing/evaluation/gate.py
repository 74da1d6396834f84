"""The one figure by which a new version is compared with the last, before it is published."""

from lateshard.indexing.core.runner import Worker
from lateshard.indexing.evaluation.judged import Judged
from lateshard.indexing.evaluation.metrics import NDCG, measure
from lateshard.indexing.evaluation.searching import Searcher, encode_topic, modes_of
from lateshard.indexing.evaluation.selves import with_selves
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.store import Store


def ndcg(snapshot: Snapshot, models: Models, judged: Judged) -> float:
    """nDCG@10 in the default mode. Raises `InputError` if the snapshot holds no judged document."""
    grades = judged.numbered(snapshot.catalog)
    searcher, modes = Searcher(snapshot, models, None), modes_of(snapshot, None)
    topics = with_selves(judged.topics, judged.grades, snapshot.catalog)
    rankings = [searcher.answer(encode_topic(snapshot, models, topic, modes)).ranking for topic in topics]
    return float(measure(rankings, grades, [NDCG])[NDCG].mean())


def judge(
    worker: Worker, item: tuple[Store, Manifest | None, Manifest, Judged]
) -> tuple[float | None, float]:
    """nDCG@10 of the current version, if it can be judged, and of the new one."""
    store, current, new, judged = item
    ids = list({id for grades in judged.grades.values() for id in grades})

    def figure(catalog: Catalog) -> float:
        return ndcg(Snapshot(catalog), Models.on(worker, catalog.manifest.settings), judged)

    def can_judge(catalog: Catalog) -> bool:
        return bool((catalog.locate(ids) != ABSENT).any())

    after = Catalog(store, new)
    if current is None or not can_judge(before := after.at(current)):
        return None, figure(after)
    return figure(before), figure(after) if can_judge(after) else 0.0
