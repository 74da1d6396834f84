"""The `lateshard` command, with an accident in its workers: `-m tests.flows.sabotaged ACCIDENT FOLDER ...`."""

import os
import signal
import sys
import time
from pathlib import Path

from lateshard.cli.main import main
from lateshard.workers.runner import RayRunner

DRIVER = os.getpid()


def deaths(folder):
    """The worker dies as it begins its second shard. Its successor writes two, and kills the driver."""
    calls = len(list(folder.iterdir()))
    (folder / str(calls)).write_text(str(os.getpid()))
    if calls == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    if calls == 4:
        os.kill(DRIVER, signal.SIGKILL)
        time.sleep(600)


def hang(folder):
    """Until the test makes the file `go`."""
    (folder / "hanging").touch()
    deadline = time.monotonic() + 600
    while not (folder / "go").exists() and time.monotonic() < deadline:
        time.sleep(0.05)


if __name__ == "__main__":
    accident, folder = {"deaths": deaths, "hang": hang}[sys.argv.pop(1)], Path(sys.argv.pop(1))
    plain_map = RayRunner.map

    def map_with_accident(runner, function, items, **options):
        def after_accident(worker, item):
            accident(folder)
            return function(worker, item)

        return plain_map(
            runner, after_accident if options["stage"] == "Encoding shards" else function, items, **options
        )

    RayRunner.map = map_with_accident
    main()
