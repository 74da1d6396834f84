"""Storing fitted weights in an index, as a new version."""

from lateshard.indexing.core.errors import ConflictError
from lateshard.indexing.core.progress import Progress
from lateshard.indexing.evaluation.judged import Judged
from lateshard.indexing.evaluation.tuning import Fit, fit
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.commit import begin, commit
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest


class TuneReport(Fit):
    stored: bool
    version: int


def tune(log: Log, judged: Judged, dry_run: bool, trust_remote_code: bool, progress: Progress) -> TuneReport:
    tuned = log.head()
    models = Models(tuned.settings, trust_remote_code=trust_remote_code)
    found = fit(Snapshot(Catalog(log.store, tuned)), models, judged, progress)

    def resolve(head: Manifest | None) -> Manifest:
        if head is None or not head.settings.scores_like(tuned.settings):
            raise ConflictError("The index got other models meanwhile, and nothing was stored. Run it again.")
        return head.but(weights=found.weights)

    stored = found.wins and not dry_run
    version = (commit(log, begin(log), "tune", resolve) if stored else tuned).version
    return TuneReport(**dict(found), stored=stored, version=version)
