"""The one figure by which a new version is compared with the last, before it is published."""

from lateshard.indexing.evaluation.judged import Judged, load_judged
from lateshard.indexing.evaluation.metrics import NDCG, measure
from lateshard.indexing.evaluation.searching import Searcher, encode_topic, modes_of
from lateshard.indexing.evaluation.selves import with_selves
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.search.snapshot import Snapshot

__all__ = ["Judged", "load_judged", "ndcg"]


def ndcg(snapshot: Snapshot, models: Models, judged: Judged) -> float:
    """nDCG@10 in the default mode. Raises `InputError` if the snapshot holds no judged document."""
    grades = judged.numbered(snapshot.catalog)
    searcher, modes = Searcher(snapshot, models, None), modes_of(snapshot, None)
    topics = with_selves(judged.topics, judged.grades, snapshot.catalog)
    rankings = [searcher.answer(encode_topic(snapshot, models, topic, modes)).ranking for topic in topics]
    return float(measure(rankings, grades, [NDCG])[NDCG].mean())
