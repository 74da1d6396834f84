"""One pinned model on this machine, with the files derived from it.

The first use of a model leaves its config and tokenizers in a folder under the cache. From then on pinning,
chunking and inference-free queries need neither torch nor transformers, and loading calls no hub.
"""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xxhash
from filelock import FileLock

from lateshard.indexing.encoders.config import ROLES, Framing, Kind, Role
from lateshard.indexing.encoders.once import once
from lateshard.indexing.encoders.tokenizer import FastVocabulary, Tokenizer
from lateshard.indexing.errors import ModelError
from lateshard.indexing.settings import ModelPin
from lateshard.indexing.storage.folders import cache_root

if TYPE_CHECKING:
    from lateshard.indexing.encoders.networks import Loaded

LAYOUT = 1
"""Raise it when the derived files change, so that old ones are left alone."""


class Checkpoint:
    def __init__(self, pin: ModelPin, kind: Kind, *, trust_remote_code: bool = False) -> None:
        self.pin = pin
        self.kind = kind
        self._trust_remote_code = trust_remote_code
        key = xxhash.xxh3_128_hexdigest(json.dumps([LAYOUT, kind, pin.name, pin.revision]).encode())
        self._folder = cache_root() / "models" / key

    def described(self) -> ModelPin:
        """The pin, with the model's config filled in."""
        return self.pin.but(config=json.loads((self._description / "config.json").read_text()))

    @once
    def query_tokenizer(self) -> Tokenizer:
        return self._tokenizer("query")

    @once
    def document_tokenizer(self) -> Tokenizer:
        return self._tokenizer("document")

    def fixed_weights(self, role: Role) -> np.ndarray:
        return np.load(self._description / role / "weights.npy")

    @once
    def loaded(self) -> "Loaded":
        if not (self._folder / "description").is_dir():
            return self._load_and_check()
        try:
            return self._load(offline=True)
        except ModelError:
            return self._load_and_check()  # The hub's cache may have been emptied since.

    def derived(self, name: str, make: Callable[[Path], None]) -> Path:
        """A folder that `make` fills once for all processes, and that appears whole or not at all."""
        folder = self._folder / name
        if folder.is_dir():
            return folder
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder / f"{name}.lock"):
            if not folder.is_dir():
                partial = self._folder / f"{name}.partial"
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                make(partial)
                partial.rename(folder)
        return folder

    @once
    def _description(self) -> Path:
        return self.derived("description", self._describe)

    def _describe(self, folder: Path) -> None:
        loaded = self.loaded
        (folder / "config.json").write_text(loaded.config.model_dump_json())
        for role in ROLES:
            (folder / role).mkdir()
            loaded.tokenizers[role].backend_tokenizer.save(str(folder / role / "tokenizer.json"))
        for role, weights in loaded.fixed_weights.items():
            np.save(folder / role / "weights.npy", weights.numpy())

    def _tokenizer(self, role: Role) -> Tokenizer:
        vocabulary = FastVocabulary(self._description / role / "tokenizer.json")
        return Tokenizer(vocabulary, Framing(**self.pin.config[role]))

    def _load(self, *, offline: bool) -> "Loaded":
        from lateshard.indexing.encoders.networks import load

        return load(self.pin, self.kind, trust_remote_code=self._trust_remote_code, offline=offline)

    def _load_and_check(self) -> "Loaded":
        from lateshard.indexing.encoders.networks import check_trained

        loaded = self._load(offline=False)
        check_trained(loaded, self._load(offline=True), self.pin.name, self.kind)
        return loaded
