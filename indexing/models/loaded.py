"""An index's models, loaded when first needed."""

from collections.abc import Sequence
from typing import Any

from lateshard.indexing.chunking.chunker import Chunk, Chunker, Counter, WordCounter
from lateshard.indexing.core.devices import best_device
from lateshard.indexing.core.precision import Precision, chosen_precision
from lateshard.indexing.core.runner import Worker
from lateshard.indexing.core.settings import IndexSettings, ModelPin
from lateshard.indexing.formats.outline import Outline
from lateshard.indexing.models.backends import Compute
from lateshard.indexing.models.config import ModelKind
from lateshard.indexing.models.maxsim import MaxSimEncoder
from lateshard.indexing.models.once import once
from lateshard.indexing.models.revisions import check_unchanged
from lateshard.indexing.models.shared import shared_encoder
from lateshard.indexing.models.splade import SpladeEncoder


class Models:
    """Cheap to make, and safe to use from several threads.

    What is left as None is chosen here: the device and threads by the machine, the precision by the environment.
    """

    def __init__(
        self,
        settings: IndexSettings,
        *,
        threads: int | None = None,
        device: str | None = None,
        precision: Precision | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        self.settings = settings
        self._threads = threads
        self._device = device
        self._precision = precision or chosen_precision()
        self._trust_remote_code = trust_remote_code

    @staticmethod
    def on(worker: Worker, settings: IndexSettings) -> "Models":
        """They stay loaded for as long as the worker is asked for the same settings."""
        models = worker.loaded
        if models is None or (models.settings is not settings and models.settings != settings):
            models = Models(
                settings,
                threads=worker.threads,
                precision=worker.precision,
                trust_remote_code=worker.trust_remote_code,
            )
            worker.loaded = models
        return models

    @once
    def maxsim(self) -> MaxSimEncoder | None:
        pin = self.settings.model
        return self._shared(pin, "maxsim") if pin else None

    @once
    def splade(self) -> SpladeEncoder | None:
        pin = self.settings.splade
        return self._shared(pin, "splade") if pin else None

    def chunk(self, title: str, text: str) -> list[Chunk]:
        return self._chunker.chunk_many([title], [text])[0]

    def chunk_many(
        self, titles: Sequence[str], texts: Sequence[str], outlines: Sequence[Outline] | None = None
    ) -> list[list[Chunk]]:
        return self._chunker.chunk_many(titles, texts, outlines)

    def warm(self) -> None:
        """Do now all that a first query would wait for."""
        for encoder in (self.maxsim, self.splade):
            if encoder is not None:
                encoder.encode_query("warm")

    @once
    def _chunker(self) -> Chunker:
        encoders = [encoder for encoder in (self.maxsim, self.splade) if encoder is not None]
        counters: list[Counter] = [encoder.checkpoint.document_tokenizer for encoder in encoders]
        return Chunker(counters or [WordCounter()], self.settings.chunk_tokens, self.settings.overlap)

    def _shared(self, pin: ModelPin, kind: ModelKind) -> Any:
        check_unchanged(pin)
        compute = Compute(str(self._device or best_device()), self._threads, self._precision)
        return shared_encoder(
            pin, kind, compute, self.settings.chunk_tokens, trust_remote_code=self._trust_remote_code
        )
