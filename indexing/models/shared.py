"""The models that a process keeps, so that every index and version with the same pin uses one loaded copy."""

import threading
from functools import lru_cache
from pathlib import Path

from lateshard.indexing.core.settings import ModelPin
from lateshard.indexing.models.backends import Backends, Compute
from lateshard.indexing.models.checkpoint import Checkpoint
from lateshard.indexing.models.config import ModelKind
from lateshard.indexing.models.maxsim import MaxSimEncoder
from lateshard.indexing.models.splade import SpladeEncoder
from lateshard.indexing.storage.folders import cache_root

KEPT_MODELS = 4
"""The most recently used stay. An older one is freed once nothing holds its encoders."""

Encoder = MaxSimEncoder | SpladeEncoder

_LOCK = threading.Lock()


def shared_encoder(
    pin: ModelPin, kind: ModelKind, compute: Compute, chunk_tokens: int, *, trust_remote_code: bool
) -> Encoder:
    """Returns at once: an encoder loads its weights when it is first used."""
    with _LOCK:
        model = _kept(pin.model_dump_json(), kind, trust_remote_code, cache_root())
        return model.encoder(compute, chunk_tokens)


class _KeptModel:
    """A checkpoint with all that has been made from it, so that they are kept and dropped together."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._backends: dict[Compute, Backends] = {}
        self._encoders: dict[tuple[Compute, int], Encoder] = {}

    def encoder(self, compute: Compute, chunk_tokens: int) -> Encoder:
        if compute not in self._backends:
            self._backends[compute] = Backends(self._checkpoint, compute)
        if (compute, chunk_tokens) not in self._encoders:
            make = MaxSimEncoder if self._checkpoint.kind == "maxsim" else SpladeEncoder
            self._encoders[compute, chunk_tokens] = make(self._backends[compute], chunk_tokens)
        return self._encoders[compute, chunk_tokens]


@lru_cache(maxsize=KEPT_MODELS)
def _kept(pin: str, kind: ModelKind, trust_remote_code: bool, _cache_root: Path) -> _KeptModel:
    """The pin comes as JSON, which can be hashed. A checkpoint's derived files are under the cache root."""
    return _KeptModel(
        Checkpoint(ModelPin.model_validate_json(pin), kind, trust_remote_code=trust_remote_code)
    )
