"""Arguments and options that several commands take."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, get_args

from typer import Argument, Context, Option

from lateshard.indexing.storage.retention import GRACE_HOURS, RETAIN_DAYS

Index = Annotated[str, Argument(metavar="INDEX", help="A folder, or a URL such as s3://bucket/docs.")]
Sources = Annotated[
    list[str],
    Argument(
        metavar="SOURCE...", help="JSON Lines, JSON, Parquet, CSV or TSV files, folders of text, or globs."
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]
Version = Annotated[int | None, Option(help="Read this retained version, and not the newest.")]
Trust = Annotated[bool, Option("--trust-remote-code", help="Let a model run the code that it ships.")]

Model = Annotated[
    str | None,
    Option(help="The MaxSim model: a hub name, a folder, or none.  [default: colbert-ir/colbertv2.0]"),
]
Splade = Annotated[bool | None, Option("--splade/--no-splade", help="Also encode with SPLADE.")]
SpladeModel = Annotated[str | None, Option(help="The SPLADE model. Implies --splade.")]
Bits = Annotated[int | None, Option(help="Bits a dimension: 1, 2 or 4.  [default: 2]")]
Pool = Annotated[
    int | None, Option(help="Merge similar token vectors, to keep one in so many.  [default: 1]")
]
ChunkTokens = Annotated[int | None, Option(help="Tokens a chunk. By default, the model's own length.")]
Overlap = Annotated[int | None, Option(help="Tokens that neighbouring chunks share.  [default: 0]")]
Language = Annotated[str | None, Option(help="For BM25's stemming.  [default: english]")]

IdField = Annotated[str | None, Option(help="The field that holds ids. By default, found by name.")]
TextField = Annotated[
    list[str] | None, Option(help="A field that holds text. Repeatable. By default, found by name.")
]
TitleField = Annotated[str | None, Option(help="The field that holds titles. By default, found by name.")]
Encoding = Annotated[str | None, Option(help="The sources' encoding, if not UTF-8, such as shift_jis.")]
SkipBadRows = Annotated[bool, Option("--skip-bad-rows", help="List broken rows and go on. Removes nothing.")]

Prune = Annotated[bool, Option("--prune", help="Also remove upserted documents that the source lacks.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print what would be done, and change nothing.")]
MaxDeleted = Annotated[
    float | None, Option(help="Stop if over this share of the documents would go.  [default: 0.2]")
]
Queries = Annotated[
    str | None,
    Option(metavar="FILE", help="Check nDCG@10 on these queries before publishing. Needs --qrels."),
]
Qrels = Annotated[str | None, Option(metavar="FILE", help="The judgments of --queries.")]
Margin = Annotated[float | None, Option(help="How far nDCG@10 may fall.  [default: 0.01]")]
Force = Annotated[bool, Option("--force", help="Publish even if a check fails.")]

RetainDays = Annotated[
    float | None,
    Option(help=f"Keep a replaced version this long.  [default: the index's own, at first {RETAIN_DAYS}]"),
]
GraceHours = Annotated[
    float | None,
    Option(help=f"Take a write for abandoned once it is idle this long.  [default: {GRACE_HOURS}]"),
]

RayAddress = Annotated[str | None, Option(help="A Ray cluster. By default, a private one on this machine.")]
Workers = Annotated[
    int | None,
    Option(help="How many Ray actors. By default, several for each GPU, or else one for each CPU."),
]
Gpus = Annotated[float | None, Option(help="GPUs for each actor: a whole number, or a share of one.")]


SETTINGS = {
    "model": Model,
    "splade": Splade,
    "splade_model": SpladeModel,
    "bits": Bits,
    "pool": Pool,
    "chunk_tokens": ChunkTokens,
    "overlap": Overlap,
    "language": Language,
}
READING = {
    "id_field": IdField,
    "text_field": TextField,
    "title_field": TitleField,
    "encoding": Encoding,
    "skip_bad_rows": SkipBadRows,
}
REPLACING = {
    "prune": Prune,
    "dry_run": DryRun,
    "max_deleted": MaxDeleted,
    "queries": Queries,
    "qrels": Qrels,
    "margin": Margin,
    "force": Force,
}
RETAINING = {"retain_days": RetainDays, "grace_hours": GraceHours}
RUNNING = {"ray_address": RayAddress, "workers": Workers, "gpus_per_worker": Gpus, "trust_remote_code": Trust}


def taking(*groups: dict[str, Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these options too. It reads them through `given`."""
    added = {name: option for group in groups for name, option in group.items()}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def wider(**arguments: Any) -> None:
            command(**{name: value for name, value in arguments.items() if name not in added})

        parameters = [*inspect.signature(command).parameters.values()]
        for name, option in added.items():
            unset = False if get_args(option)[0] is bool else None
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=unset, annotation=option)
            )
        wider.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wider.__annotations__ = command.__annotations__ | added
        return wider

    return decorate


def given(context: Context, *leave_out: str) -> dict[str, Any]:
    """A command's options as the Python API's keyword arguments, without those that were not set."""
    apart = {"index", "sources", "as_json", *leave_out}
    return {name: value for name, value in context.params.items() if name not in apart and value is not None}
