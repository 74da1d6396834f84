"""Clients that search without a pause while versions are published."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import lateshard
from tests.indexes import sentence
from tests.servers import eventually
from tests.serving.served import MODES, SEARCH, answer, assert_same_hits, client

ASKED = [{"query": sentence(5), "mode": mode, "exact": True, "k": 5} for mode in MODES]


def check_answers_under_writes(url, path, clients, versions):
    """Every request succeeds, and has the hits of the version that it reports."""
    index, done, answers, truths = lateshard.open(path), threading.Event(), [], {}

    def record_truths():
        """A write that sets off a merge makes two versions."""
        for version in range(max(truths, default=index.version - 1) + 1, index.version + 1):
            pinned = lateshard.open(path, version=version)
            truths[version] = [pinned.search(**asked).to_json() for asked in ASKED]

    def keep_asking(number):
        while not done.is_set():
            answers.append((number, answer(http.post(SEARCH, json=ASKED[number]))))
            time.sleep(0.02)  # Leaves a small machine some time for the writer.

    record_truths()
    with client(url) as http, ThreadPoolExecutor(clients) as pool:
        asking = [pool.submit(keep_asking, number % len(ASKED)) for number in range(clients)]
        try:
            for step in range(versions):
                if step == versions // 2:
                    assert index.compact().rows_dropped
                elif step % 3 == 2:
                    index.delete([f"new{step - 1}"])
                else:
                    index.upsert([{"id": f"new{step}", "text": f"{sentence(5)} {sentence(step, step + 1)}"}])
                record_truths()
                if step == versions // 2:
                    assert index.gc(retain_days=0, grace_hours=0).deleted_files
                eventually(
                    lambda: (
                        (answers and answers[-1][1]["version"] == index.version)
                        or any(each.done() for each in asking)
                    )
                )
        finally:
            done.set()
        for each in asking:
            each.result()

    assert len({got["version"] for _, got in answers}) >= versions
    for number, got in answers:
        assert_same_hits(got, truths[got["version"]][number])
