"""Turning a model's name into one exact revision."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import xxhash

from lateshard.indexing.core.errors import LateshardError, ModelError
from lateshard.indexing.core.settings import ModelPin
from lateshard.indexing.models.config import PLAIN

_ROOT_FILES = ("config.json", "modules.json")
"""Every checkpoint has at least one of these."""


def source_of(pin: ModelPin) -> str:
    """The hub name, or the folder's absolute path."""
    return pin.name.removeprefix(PLAIN)


def is_folder(pin: ModelPin) -> bool:
    return os.path.isabs(source_of(pin))


def identify(name: str) -> ModelPin:
    """The pin, as yet with no config, of `[tokens:]FOLDER` or `[tokens:]NAME[@REVISION]`."""
    prefix = PLAIN if name.startswith(PLAIN) else ""
    source = name.removeprefix(PLAIN)
    folder = Path(os.path.abspath(os.path.expanduser(source)))
    if any(os.path.isfile(folder / file) for file in _ROOT_FILES):
        return ModelPin(name=f"{prefix}{folder}", revision=_hash_folder(folder))
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?(@\S+)?", source):
        raise ModelError(
            f"There is no model at {source!r}. Give a folder that holds config.json or modules.json, "
            "or a Hugging Face name such as colbert-ir/colbertv2.0."
        )
    repository, _, revision = source.partition("@")
    with explained(name):
        return ModelPin(name=prefix + repository, revision=_hub_commit(repository, revision or "main"))


def check_unchanged(pin: ModelPin) -> None:
    """A hub commit cannot change, but a folder can."""
    if not is_folder(pin):
        return
    folder = Path(source_of(pin))
    if not folder.is_dir():
        raise ModelError(
            f"The index's model folder {folder} is not on this machine. "
            "Put the same files at that path, or rebuild the index with another model."
        )
    if _hash_folder(folder) != pin.revision:
        raise ModelError(
            f"The files of the model in {folder} have changed since the index was built. "
            "Restore them, or rebuild the index and name the model again."
        )


@contextmanager
def explained(name: str) -> Iterator[None]:
    """The libraries that fetch and load models raise errors of every type."""
    try:
        yield
    except (LateshardError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        if "trust_remote_code" in str(error):
            remedy = "It brings its own code: if you trust that code, pass --trust-remote-code."
        elif isinstance(error, ImportError):
            remedy = "Install what it needs; for Japanese tokenisers that is `pip install 'lateshard[ja]'`."
        else:
            remedy = (
                "Check the name and the connection, set HF_TOKEN if the model is private or gated, "
                "or give a folder that holds the model."
            )
        raise ModelError(f"Cannot load the model {name!r}. {remedy} ({cause})") from error


def _hub_commit(repository: str, revision: str) -> str:
    """The commit that a revision had when it was last fetched. Only a new model costs a call to the hub."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    from lateshard.indexing.models.quiet import quiet

    for file in _ROOT_FILES:
        cached = try_to_load_from_cache(repository, file, revision=revision)
        if isinstance(cached, str):
            return Path(cached).parent.name
    with quiet():
        try:
            return Path(hf_hub_download(repository, _ROOT_FILES[0], revision=revision)).parent.name
        except RemoteEntryNotFoundError:
            return Path(hf_hub_download(repository, _ROOT_FILES[1], revision=revision)).parent.name


def _hash_folder(folder: Path) -> str:
    """Hidden files, such as a clone's history, and compiled Python are no part of a model."""
    digest = xxhash.xxh3_128()
    with explained(str(folder)):
        for parent, children, files in os.walk(folder):
            children[:] = sorted(name for name in children if not name.startswith((".", "__pycache__")))
            for path in sorted(Path(parent, name) for name in files if not name.startswith(".")):
                status = path.stat()
                digest.update(os.fsencode(path.relative_to(folder).as_posix()) + b"\0")
                digest.update(_hash_file(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest.hexdigest()


@lru_cache(maxsize=1024)
def _hash_file(path: Path, *_state: int) -> bytes:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.digest()
