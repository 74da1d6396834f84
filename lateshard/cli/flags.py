"""Arguments and options that several commands take."""

import inspect
import json
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Argument, Context, Option

from lateshard.cli.fields import Flags, Spelling
from lateshard.indexing.core.errors import InputError

Index = Annotated[str, Argument(metavar="INDEX", help="A folder, or a URL such as s3://bucket/docs.")]
Sources = Annotated[
    list[str],
    Argument(
        metavar="SOURCE...", help="Folders, globs or files: documents, source code, JSON, Parquet or tables."
    ),
]
Filter = Annotated[str | None, Option(metavar="JSON", help='Only those that pass, as in {"tenant": "a"}.')]
Ids = Annotated[list[str] | None, Argument(metavar="[ID...]", help="Or give --filter.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]
Version = Annotated[int | None, Option(help="Read this retained version, and not the newest.")]

_BUILD = "lateshard.indexing.core.settings:BuildOptions"
_GATE = "lateshard.indexing.writing.request:Gate"
_PLACEMENT = "lateshard.flows.placement:Placement"
FILE = Spelling(metavar="FILE")
WEIGHTS = Spelling(example="maxsim=0.7,bm25=0.3")

SETTINGS = Flags(_BUILD, without=("trust_remote_code",))
READING = Flags("lateshard.indexing.core.settings:SourceOptions")
TRUST = Flags(_BUILD, only=("trust_remote_code",))
REPLACING = Flags(_GATE, spellings={"queries": FILE, "qrels": FILE})
FORCE = Flags(_GATE, only=("force",))
DRY_RUN = Flags(_GATE, only=("dry_run",))
RETAINING = Flags("lateshard.indexing.storage.retention:Retention")
PLACING = Flags(_PLACEMENT, without=("progress",))
RAY_ADDRESS = Flags(_PLACEMENT, only=("ray_address",))
RUNNING = (PLACING, TRUST)

Command = Callable[..., None]

_LISTED_LAST = ("version", "as_json")
_taken: dict[Command, list[Flags]] = {}


def taking(*groups: Flags | tuple[Flags, ...]) -> Callable[[Command], Command]:
    """Give a command these flags too. It reads them through `given`."""

    def note(command: Command) -> Command:
        _taken[command] = [
            flags for group in groups for flags in ([group] if isinstance(group, Flags) else group)
        ]
        return command

    return note


def parameters(command: Command) -> dict[str, inspect.Parameter]:
    """Its own and those that it is `taking`, by name, in the order of its help."""
    own = inspect.signature(command).parameters.values()
    added = [parameter for flags in _taken.get(command, []) for parameter in flags.parameters()]
    ordered = sorted([*own, *added], key=lambda parameter: parameter.name in _LISTED_LAST)
    return {parameter.name: parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in ordered}


def with_all_flags(command: Command) -> Command:
    """The command as typer should see it. This imports the models behind its flags."""
    own, every = inspect.signature(command).parameters, parameters(command)

    @wraps(command)
    def wider(**arguments: Any) -> None:
        command(**{name: arguments[name] for name in own})

    wider.__signature__ = inspect.Signature(list(every.values()))  # type: ignore[attr-defined]
    wider.__annotations__ = {name: parameter.annotation for name, parameter in every.items()}
    return wider


def given(context: Context, *leave_out: str) -> dict[str, Any]:
    """A command's options as the Python API's keyword arguments, without those that were not set."""
    apart = {"index", "sources", "as_json", *leave_out}
    named = {name: value for name, value in context.params.items() if name not in apart and value is not None}
    return named | {"weights": _weights(named["weights"])} if "weights" in named else named


def _weights(text: str) -> dict[str, float]:
    try:
        if text.lstrip().startswith("{"):
            return json.loads(text)
        return {mode.strip(): float(weight) for mode, weight in (pair.split("=") for pair in text.split(","))}
    except ValueError:
        raise InputError(f"Cannot read the weights {text!r}. Write them as maxsim=0.7,bm25=0.3.") from None
