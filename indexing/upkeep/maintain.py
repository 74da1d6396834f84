"""All the upkeep of an index in one run: retrain if that is called for, compact, and collect garbage."""

from lateshard.indexing.core.errors import LateshardError
from lateshard.indexing.core.runner import Runner
from lateshard.indexing.core.settings import BuildOptions
from lateshard.indexing.core.values import Value
from lateshard.indexing.storage.counts import drift, live_vectors
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.retention import periods
from lateshard.indexing.upkeep.after_write import run_and_tidy
from lateshard.indexing.upkeep.compaction import CompactionReport, compact
from lateshard.indexing.upkeep.gc import GcReport, collect, set_retention
from lateshard.indexing.writing.job import Job, Step, directly
from lateshard.indexing.writing.request import Request

MOST_DRIFT = 1.1
MOST_GROWTH = 2.0


class MaintenanceReport(Value):
    version: int
    retrained: str | None
    """Why the codebook was trained again, or None if it was not."""
    chunks_encoded: int
    drift_before: float | None
    drift_after: float | None
    compaction: CompactionReport
    gc: GcReport


def reason_to_retrain(manifest: Manifest) -> str | None:
    """None where the codebook serves well, and where there is no model to encode the stored text with."""
    if manifest.settings.model is None or not manifest.codebooks:
        return None
    if len(manifest.codebooks) > 1:
        return f"each query searches {len(manifest.codebooks)} codebooks"
    [codebook] = manifest.codebooks.values()
    growth = live_vectors(manifest) / max(codebook.trained_on, 1)
    if growth > MOST_GROWTH:
        return f"the index has {growth:.1f} times the vectors that its codebook was sized for"
    found = drift(manifest) or 0.0
    return f"drift is {found:.2f}, over {MOST_DRIFT}" if found > MOST_DRIFT else None


def maintain(
    log: Log,
    runner: Runner,
    step: Step = directly,
    *,
    retain_days: float | None = None,
    grace_hours: float | None = None,
    trust_remote_code: bool = False,
) -> MaintenanceReport:
    seconds = periods(retain_days, grace_hours)  # Checked now, and not after hours of encoding.
    before = log.head()
    reason, encoded, published = reason_to_retrain(before), 0, None
    if reason:
        set_retention(log, *seconds)  # Retraining is a write, and so may collect.
        options = BuildOptions(trust_remote_code=trust_remote_code)
        job = Job(log, Request(operation="retrain", index=log.store.url, options=options))
        report = run_and_tidy(job, runner, step)
        encoded, published = report.chunks_encoded, report.version
    try:
        compaction = step("compact", lambda: compact(log, runner))
        if compaction.has_changed:
            published = compaction.version
        collected = step("collect", lambda: collect(log, *seconds))
    except Exception as error:
        if published is None:
            raise
        kind = type(error) if isinstance(error, LateshardError) else LateshardError
        cause = str(error) or type(error).__name__
        raise kind(f"Version {published} was published, but the upkeep after it failed. {cause}") from error
    _, after = log.last_seen()
    return MaintenanceReport(
        version=after.version,
        retrained=reason,
        chunks_encoded=encoded,
        drift_before=drift(before),
        drift_after=drift(after),
        compaction=compaction,
        gc=collected,
    )
