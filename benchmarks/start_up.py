"""Commands from start to exit, with warm caches: the median of five runs, after one more.

python -m benchmarks.start_up INDEX
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.common import duration, print_table

QUERY = "what is known about heat transfer in a laminar boundary layer"


def seconds_of(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name("lateshard"), *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


def main(index: str) -> None:
    commands = {"`--help`": ["--help"], "`info`": ["info", index]}
    for mode in ("bm25", "splade", "maxsim", "hybrid"):
        commands[f"`search --mode {mode}`"] = ["search", index, QUERY, "--mode", mode]
    runs = [[seconds_of(*command) for _ in range(6)] for command in commands.values()]
    print_table([*commands], [[duration(statistics.median(seconds[1:])) for seconds in runs]])


if __name__ == "__main__":
    main(sys.argv[1])
