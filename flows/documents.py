"""The flows that write documents. Prefect stores their parameters, so credentials belong in the environment."""

from prefect import flow

from lateshard.flows.placement import Placement
from lateshard.flows.run import run_job
from lateshard.indexing.settings import BuildOptions
from lateshard.indexing.writing.report import Report
from lateshard.indexing.writing.request import Gate, Request


@flow(name="lateshard-rebuild", persist_result=False)
def rebuild(
    index: str,
    sources: list[str],
    options: BuildOptions = BuildOptions(),
    gate: Gate = Gate(),
    placement: Placement = Placement(),
) -> Report:
    """Encode the sources into a new version of the index, or its first."""
    return run_job(
        Request(operation="build", index=index, sources=tuple(sources), options=options, gate=gate), placement
    )


@flow(name="lateshard-sync", persist_result=False)
def sync(
    index: str,
    sources: list[str],
    options: BuildOptions = BuildOptions(),
    gate: Gate = Gate(),
    placement: Placement = Placement(),
) -> Report:
    """Make the index follow the sources, encoding only the chunks that have changed."""
    return run_job(
        Request(operation="sync", index=index, sources=tuple(sources), options=options, gate=gate), placement
    )


@flow(name="lateshard-upsert", persist_result=False)
def upsert(
    index: str,
    sources: list[str],
    options: BuildOptions = BuildOptions(),
    gate: Gate = Gate(),
    placement: Placement = Placement(),
) -> Report:
    """Add or replace the sources' documents, and remove none."""
    return run_job(
        Request(operation="upsert", index=index, sources=tuple(sources), options=options, gate=gate),
        placement,
    )
