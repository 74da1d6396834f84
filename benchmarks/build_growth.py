"""How a build's time and memory grow with the corpus, through the real flow on a local Ray. Linux only.

python -m benchmarks.build_growth [PASSAGES]

The text is synthetic and the model is a tiny random one, so that encoding hides as little as it can.

It runs `lateshard build --workers 1` on passages of 50 tokens. Release 0.1 gave these figures on a busy machine with
2 cores of an AMD EPYC (Zen 2), and the memory rows of docs/guides/sizing.md rest on them:

    Passages   CPU seconds   Driver's peak, MiB   Worker's peak, MiB
         200             8                  394                  513
      15,000            25                  395                  682
     150,000           162                  405                  792

A worker's piece grows with the corpus until it is a full shard, at about 2 million passages. Over the last tenfold of
that, with the size forced, its peak about doubles, to 1.2 GiB.
"""

import json
import os
import shutil
import string
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common import hardware, print_table
from tests import checkpoints

PASSAGES = 15_000
TRIVIAL = 200
"""A build of so few passages costs what starting Ray, Prefect and the model does."""
WORDS, VOCABULARY = 20, 50_000


class Usage(NamedTuple):
    cpu_seconds: float
    peak_bytes: int


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    driver_bytes: int
    worker_bytes: int


def write_corpus(path: Path, passages: int) -> None:
    """Words follow Zipf's law. A passage is about fifty of the model's tokens."""
    random = np.random.default_rng(0)
    letters = np.array(list(string.ascii_lowercase))
    words = np.array(["".join(random.choice(letters, size)) for size in random.integers(3, 7, VOCABULARY)])
    ranks = (VOCABULARY ** random.random((passages, WORDS))).astype(int) - 1
    with path.open("w") as file:
        for number, row in enumerate(ranks):
            record = {"id": f"p{number}", "text": " ".join(words[row]), "year": 2000 + number % 25}
            file.write(json.dumps(record) + "\n")


def descendants(pid: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parent = int(path.read_text().rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(path.parent.name))
    found = [pid]
    for each in found:
        found.extend(children.get(each, []))
    return found[1:]


def usage(pid: int) -> Usage:
    """The peak is the kernel's own record of resident memory, so none is missed between two looks."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    peak = Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]
    return Usage(sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), int(peak) * 1024)


def build(folder: Path, passages: int) -> Cost:
    corpus, index = folder / "corpus.jsonl", folder / "index"
    write_corpus(corpus, passages)
    flags = ["--model", str(folder / "model"), "--workers", "1"]
    started, seen = time.perf_counter(), {}
    with subprocess.Popen(
        [sys.executable, "-m", "lateshard", "build", index, corpus, *flags], stdout=sys.stderr
    ) as driver:
        while driver.poll() is None:
            for pid in [driver.pid, *descendants(driver.pid)]:
                with suppress(OSError, IndexError):  # It has just ended.
                    if pid == driver.pid or Path(f"/proc/{pid}/cmdline").read_text().startswith("ray::Actor"):
                        seen[pid] = usage(pid)
            time.sleep(0.2)
    seconds = time.perf_counter() - started
    if driver.returncode:
        raise subprocess.CalledProcessError(driver.returncode, driver.args)
    shutil.rmtree(index)
    cpu_seconds = sum(each.cpu_seconds for each in seen.values())
    driver_bytes = seen.pop(driver.pid).peak_bytes
    return Cost(seconds, cpu_seconds, driver_bytes, max(each.peak_bytes for each in seen.values()))


def main(passages: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        checkpoints.stanford(folder / "model")
        build(folder, TRIVIAL)  # Fills the caches of kernels and of the model's export.
        sizes = TRIVIAL, passages, 10 * passages
        trivial, small, large = costs = [build(folder, size) for size in sizes]

    rows = [
        [
            f"{size:,}",
            f"{cost.seconds:.1f}",
            f"{cost.cpu_seconds:.1f}",
            cost.driver_bytes >> 20,
            cost.worker_bytes >> 20,
        ]
        for size, cost in zip(sizes, costs, strict=True)
    ]
    ratios = [f"{more / less:.2f}" for more, less in zip(large, small, strict=True)]
    net = [f"{(large[at] - trivial[at]) / (small[at] - trivial[at]):.2f}" for at in (0, 1)]
    print(hardware(), end="\n\n")
    print_table(
        ["Passages", "Seconds", "CPU seconds, driver and worker", "Driver's peak, MiB", "Worker's peak, MiB"],
        [*rows, ["Growth", *ratios], ["Growth, less start-up", *net, "", ""], ["Target", 11, "", 1.5, 1.5]],
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else PASSAGES)
