"""One pinned model on this machine, with the files derived from it.

The first use of a model checks it against its own library, and leaves its config and tokenizers in a folder
under the cache. From then on pinning, chunking and inference-free queries need neither torch nor transformers,
and loading calls no hub.
"""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xxhash
from filelock import FileLock

from lateshard.indexing.core.errors import ModelError, StoreError
from lateshard.indexing.core.forking import setting_up
from lateshard.indexing.core.settings import ModelPin
from lateshard.indexing.models.config import Framing, ModelKind, Role
from lateshard.indexing.models.once import once
from lateshard.indexing.models.tokenizer import Tokenizer
from lateshard.indexing.models.vocabularies import FastVocabulary, PythonVocabulary
from lateshard.indexing.storage.folders import cache_root

if TYPE_CHECKING:
    from lateshard.indexing.models.networks import LoadedCheckpoint

LAYOUT = 2
"""Raise it when the derived files change, so that old ones are left alone."""
FAILURE_FILE = "failure.txt"
LIBRARIES = ("sentence-transformers", "transformers", "tokenizers", "torch")
"""Another version of one of these may load a model differently, so the model is checked and derived again."""


class Checkpoint:
    def __init__(self, pin: ModelPin, kind: ModelKind, *, trust_remote_code: bool = False) -> None:
        self.pin = pin
        self.kind = kind
        self._trust_remote_code = trust_remote_code
        identity = [LAYOUT, kind, pin.name, pin.revision, _library_versions()]
        key = xxhash.xxh3_128_hexdigest(json.dumps(identity).encode())
        self._folder = cache_root() / "models" / key

    def described(self) -> ModelPin:
        """The pin, with the model's config filled in."""
        return self.pin.but(config=json.loads((self._description / "config.json").read_bytes()))

    @once
    def query_tokenizer(self) -> Tokenizer:
        return self._tokenizer("query")

    @once
    def document_tokenizer(self) -> Tokenizer:
        return self._tokenizer("document")

    @once
    def query_weights(self) -> np.ndarray:
        """Each token's weight in an inference-free query."""
        return np.load(self._description / "query_weights.npy")

    @once
    def loaded(self) -> "LoadedCheckpoint":
        described = self._folder / "description" / "config.json"
        if described.exists():
            # Offline, a file that has since left the hub's cache looks like one that the model never had.
            with suppress(ModelError):
                loaded = self._load(offline=True)
                if loaded.config.model_dump_json() == described.read_text(encoding="utf-8"):
                    return loaded
        return self._load(offline=False)

    def derived(self, name: str, make: Callable[[Path], None]) -> Path:
        """A folder that `make` fills once for all processes, and that appears whole or not at all."""
        folder = self._folder / name
        if folder.is_dir():
            return folder
        partial = self._folder / f"{name}.partial"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with setting_up(), FileLock(self._folder / f"{name}.lock"):
                if not folder.is_dir():
                    _fill(partial, make)
                    partial.rename(folder)
        except OSError as error:
            raise StoreError(
                f"Cannot write to the cache in {self._folder} ({error}). "
                "Make room there, or set LATESHARD_CACHE to a folder that can be written."
            ) from error
        return folder

    @property
    def _description(self) -> Path:
        return self.derived("description", self._describe)

    def _describe(self, folder: Path) -> None:
        from lateshard.indexing.models.fidelity import check_faithful
        from lateshard.indexing.models.networks import library_examples

        loaded = self.loaded
        examples = library_examples(loaded, self.pin, self.kind, trust_remote_code=self._trust_remote_code)
        (folder / "config.json").write_text(loaded.config.model_dump_json(), encoding="utf-8")
        for role, tokenizer in loaded.tokenizers.items():
            if hasattr(tokenizer, "backend_tokenizer"):
                (folder / role).mkdir()
                tokenizer.backend_tokenizer.save(str(folder / role / "tokenizer.json"))
        if loaded.query_weights is not None:
            np.save(folder / "query_weights.npy", loaded.query_weights.numpy())
        check_faithful(_OnTrial(self, folder), examples)

    def _tokenizer(self, role: Role) -> Tokenizer:
        file = self._description / role / "tokenizer.json"
        vocabulary = FastVocabulary(file) if file.exists() else PythonVocabulary(self.loaded.tokenizers[role])
        return Tokenizer(vocabulary, Framing(**self.pin.config[role]))

    def _load(self, *, offline: bool) -> "LoadedCheckpoint":
        from lateshard.indexing.models.networks import load

        return load(self.pin, self.kind, trust_remote_code=self._trust_remote_code, offline=offline)


class _OnTrial(Checkpoint):
    """A checkpoint whose description is written, but not yet accepted."""

    def __init__(self, checkpoint: Checkpoint, description: Path) -> None:
        super().__init__(checkpoint.pin, checkpoint.kind)
        self._unaccepted = description
        self.pin, self.loaded = self.described(), checkpoint.loaded

    @property
    def _description(self) -> Path:
        return self._unaccepted


@cache
def _library_versions() -> list[str]:
    return [version(name) for name in LIBRARIES]


def record_failure(folder: Path, reason: str) -> None:
    """Leave only the reason in a derived folder, so that no process tries again."""
    for file in folder.iterdir():
        file.unlink()
    (folder / FAILURE_FILE).write_text(reason, encoding="utf-8")


def _fill(folder: Path, make: Callable[[Path], None]) -> None:
    shutil.rmtree(folder, ignore_errors=True)  # A killed process may have left it.
    folder.mkdir()
    try:
        make(folder)
        for path in filter(Path.is_file, folder.rglob("*")):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
