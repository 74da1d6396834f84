"""The files that an evaluation writes, to a path or a URL.

`trec_eval` and ir-measures give the same figures from a run file. They sort by score, so a score that is not below the
previous one is lowered until it is. White space in an id is percent-encoded.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from urllib.parse import quote

import numpy as np

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.evaluation.metrics import Ranking
from lateshard.indexing.evaluation.options import EvalOptions
from lateshard.indexing.evaluation.results import Evaluation
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.sources.files import locate, without_secrets


def check_outputs(options: EvalOptions) -> None:
    """Fail before the queries are run, and not after."""
    inputs = [locate(url) for url in (options.queries, options.qrels) if url]
    if options.report is not None:
        with _writing(options.report):
            filesystem, path = target = locate(options.report)
            if target in inputs or filesystem.isdir(path):
                raise ValueError("it is a folder, or one of the input files")
            filesystem.makedirs(path.rpartition("/")[0] or "/", exist_ok=True)
    if options.runs is not None:
        with _writing(options.runs):
            filesystem, path = locate(options.runs)
            filesystem.makedirs(path, exist_ok=True)


def write_text(url: str, parts: Iterable[str]) -> None:
    with _writing(url):
        filesystem, path = locate(url)
        with filesystem.open(path, "wt", encoding="utf-8", errors="replace", newline="") as file:
            file.writelines(parts)


def write_runs(folder: str, evaluation: Evaluation, catalog: Catalog) -> None:
    """A TREC run for each mode and baseline."""
    tags: list[str] = []
    for name, result in evaluation.results.items():
        tag = re.sub(r"[^\w.-]+", "_", name)
        tags.append(f"{tag}-{len(tags)}" if tag in tags else tag)
        pairs = zip(evaluation.topics, result.answers, strict=True)
        lines = (
            line for topic, answer in pairs for line in _run(topic.id, answer.ranking, tags[-1], catalog)
        )
        write_text(f"{folder.rstrip('/')}/{tags[-1]}.trec", lines)


def _run(query: str, ranking: Ranking, tag: str, catalog: Catalog) -> Iterator[str]:
    documents = ranking.documents.astype(np.int64)
    ids = dict(zip(np.sort(documents).tolist(), catalog.ids(np.sort(documents)).to_pylist(), strict=True))
    lowest, previous = np.float32(-np.inf), np.float32(np.inf)
    for rank, (document, score) in enumerate(zip(documents.tolist(), ranking.scores, strict=True), 1):
        # trec_eval ignores ranks and sorts by score, as a float32. So each must be below the last.
        previous = min(np.float32(score), np.nextafter(previous, lowest))
        yield f"{_one_word(query)} Q0 {_one_word(ids[document])} {rank} {previous:.9g} {tag}\n"


def _one_word(id: str) -> str:
    return re.sub(r"\s", lambda space: quote(space[0]), id)


@contextmanager
def _writing(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, ImportError) as error:
        raise InputError(without_secrets(f"Cannot write {url} ({error}). Choose another place.")) from None
