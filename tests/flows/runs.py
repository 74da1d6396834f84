"""Running the command, and reading what a run has left."""

import json
import os
import signal
import subprocess
import sys

import lateshard
from tests.indexes import write_jsonl


def start(*arguments, env=None, module="lateshard", **options):
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job ignores Ctrl-C, and so would every process that it starts.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )


def command(*arguments, **options):
    """The exit status, stdout and stderr."""
    with start(*arguments, **options) as process:
        output = process.communicate()
    return process.returncode, *output


def succeeded(*arguments, **options):
    status, out, err = command(*arguments, "--json", **options)
    assert status == 0, err
    return json.loads(out)


def long_paths(folder, records):
    """A file for each record, with a path of about 3 kB."""
    deep = folder.joinpath(*["folder" * 40] * 12)
    deep.mkdir(parents=True)
    return [str(write_jsonl(deep / f"{record['id']}.jsonl", [record])) for record in records]


def version_of(index):
    return lateshard.open(index).info()["version"]


def answers(index):
    """Every chunk, with its score for one query."""
    hits = index.search("light laptop banana", k=10_000, per="chunk", exact=True)
    return sorted((hit.id, hit.start, hit.end, hit.score) for hit in hits)


def flow_runs(client, index):
    """Oldest first."""
    from prefect.client.schemas.sorting import FlowRunSort

    runs = client.read_flow_runs(sort=FlowRunSort.START_TIME_DESC, flow_run_filter=_begun())
    return [run for run in reversed(runs) if run.parameters.get("index") == str(index)]


def artifact_of(client, run):
    from prefect.client.schemas.filters import ArtifactFilter

    tables = ArtifactFilter(flow_run_id={"any_": [run.id]}, type={"any_": ["table"]})
    [artifact] = client.read_artifacts(artifact_filter=tables)
    return {row["name"]: row["value"] for row in json.loads(artifact.data)}


def tasks_of(client, run):
    """The state of each stage. These reach the server a little after the run ends."""
    from prefect.client.schemas.filters import FlowRunFilter

    tasks = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [run.id]}))
    return {task.name.rpartition("-")[0]: task.state_name for task in tasks}


def _begun():
    from prefect.client.schemas.filters import FlowRunFilter

    return FlowRunFilter(start_time={"is_null_": False})
