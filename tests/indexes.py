"""Making small corpora and indexes for tests, through the stages that the flows run, but in process."""

import json
import random

import lateshard
from lateshard.api import building
from lateshard.indexing.core.runner import InProcess
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.upkeep.after_write import run_and_tidy
from lateshard.indexing.writing.job import Job
from tests.checkpoints import COMMON_WORDS

WORDS = [*COMMON_WORDS.split(), *(first + second for first in "bdgklmprst" for second in "aeiouy")]


def sentence(seed, words=12):
    chooser = random.Random(seed)
    return " ".join(chooser.choice(WORDS) for _ in range(words)) + "."


def corpus(count, words=12):
    return [{"id": f"d{number}", "text": sentence(number, words)} for number in range(count)]


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def job(operation, index, *sources, store=None, **settings):
    request, _ = building.prepare(operation, index, sources, settings)
    return Job(Log(store or Store(index)), request)


def run(operation, index, *sources, **settings):
    return run_and_tidy(job(operation, index, *sources, **settings), InProcess())


def built(folder, records, **settings):
    report = run("build", folder / "index", write_jsonl(folder / "corpus.jsonl", records), **settings)
    index = lateshard.open(folder / "index")
    index.report = report
    return index
