"""What the MaxSim peers share: building once, and finding the quickest setting that reaches a quality."""

import json
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.common import Quality, quality, time_queries
from benchmarks.maxsim_inputs import Vectors

_TIMED_QUERIES = 20
_FINALISTS = 2
_LONGEST_PASS = 4.0
_AS_GOOD = 0.001

Search = Callable[..., Sequence[int]]
"""From a query, `k` and settings to document numbers."""


class Sweep:
    """A ladder is a list of settings, each slower than the last and of better recall."""

    def __init__(self, data: Vectors, search: Search, path: Path) -> None:
        self._data = data
        self._search = search
        self._path = path
        self._known = json.loads(path.read_text()) if path.exists() else {}

    def _trial(self, settings: dict, k: int) -> dict:
        key = json.dumps([k, settings])
        if key not in self._known:
            started = time.process_time()
            found = [self._search(query, k, **settings) for query in self._data.queries]
            seconds = (time.process_time() - started) / len(found)
            self._known[key] = {
                "quality": quality(found, self._data.best[:, :k].tolist()),
                "seconds": seconds,
            }
            self._path.write_text(json.dumps(self._known))
        return {"settings": settings, **self._known[key], "quality": Quality(*self._known[key]["quality"])}

    def finalists(self, ladders: list[list[dict]], k: int, target: list[float]) -> list[dict]:
        """The quickest settings that reach the target, or else that are about as good as the nearest."""
        trials: list[dict] = []
        reached: list[dict] = []
        for ladder in ladders:
            is_hopeless = not reached and not self._trial(ladder[-1], k)["quality"].reaches(target)
            for settings in ladder[-1:] if is_hopeless else ladder:
                trials.append(self._trial(settings, k))
                reached = [trial for trial in trials if trial["quality"].reaches(target)]
                if any(trial["seconds"] <= trials[-1]["seconds"] for trial in reached):
                    break
        quickest = sorted(reached, key=lambda trial: trial["seconds"])[:_FINALISTS]
        if quickest:
            return quickest
        nearest = max((trial["quality"] for trial in trials), key=sum)
        return self.finalists(ladders, k, [figure - _AS_GOOD for figure in nearest])

    def timed(self, trial: dict, k: int) -> dict:
        """A slow setting is timed once, on some of the queries."""
        queries = self._data.queries
        stride = min(int(trial["seconds"] * len(queries) / _LONGEST_PASS) + 1, len(queries) // _TIMED_QUERIES)
        search = partial(self._search, k=k, **trial["settings"])
        return trial | {"seconds": time_queries(search, queries[::stride], 3 if stride == 1 else 1)[1]}


def serve(
    name: str,
    build: Callable[[Vectors, Path], float],
    load: Callable[[Path], Search],
    ladders: Callable[[int], list[list[dict]]],
) -> None:
    """Arguments: the vectors' folder, and a JSON list of pairs of k and quality. `build` gives CPU seconds."""
    folder, targets = Path(sys.argv[1]), json.loads(sys.argv[2])
    data, index, timing = Vectors.load(folder), folder / name, folder / f"{name}.seconds"
    if not timing.exists():
        index.mkdir(exist_ok=True)
        timing.write_text(str(build(data, index)))
    data = data._replace(queries=data.queries.copy())
    sweep = Sweep(data, load(index), folder / f"{name}.sweep.json")
    tuned: list[Any] = []
    for k, target in targets:
        timed = [sweep.timed(trial, k) for trial in sweep.finalists(ladders(k), k, target)]
        tuned.append(min(timed, key=lambda trial: trial["seconds"]))
    size = sum(file.stat().st_size for file in index.rglob("*") if file.is_file())
    print(json.dumps({"tuned": tuned, "build_seconds": float(timing.read_text()), "bytes": size}))
