"""What a mode is given to encode, and with what."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.core.settings import IndexSettings
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.sources.own import Own

if TYPE_CHECKING:
    from lateshard.indexing.modes.maxsim.compressor import Compressor


class Chunks(NamedTuple):
    """Each of the first three has an entry for each chunk."""

    passages: Sequence[Passage]
    are_first: Sequence[bool]
    """Whether it begins its document."""
    own: Sequence[Own | None]
    compressor: "Callable[[], Compressor]"
    """That of the codebook which these chunks use."""
    sampled: Ragged | None = None
    """The token vectors of the first few, if they were encoded for training."""

    def take(self, places: Sequence[int]) -> "Chunks":
        passages, are_first = [self.passages[at] for at in places], [self.are_first[at] for at in places]
        return self._replace(passages=passages, are_first=are_first, own=[self.own[at] for at in places])


@dataclass
class Encoding:
    """The models, and a count of what they have read."""

    models: Models
    advance: Callable[[int], None] = lambda passages: None
    """Told how many passages one of the models has just finished."""
    tokens: int = 0
    unknown: int = 0

    def count(self, tokens: int, unknown: int) -> None:
        self.tokens += tokens
        self.unknown += unknown


def unknown_warning(settings: IndexSettings, tokens: int, unknown: int) -> tuple[str, ...]:
    """The counts are summed over the index's models. Either may have met all the unknown tokens."""
    names = [pin.name for pin in (settings.model, settings.splade) if pin]
    if not names or unknown * len(names) <= 0.05 * tokens:
        return ()
    remedies = []
    if settings.model:
        remedies.append(
            "For Japanese, build with `--model answerdotai/JaColBERTv2.5`; for many languages, with `--model "
            "tokens:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2`."
        )
    if settings.splade:
        remedies.append("For SPLADE, name a model of the text's language with --splade-model.")
    return (
        f"{unknown / tokens:.0%} of the tokens are unknown to {' or '.join(names)}, so it cannot tell those words "
        f"apart. {' '.join(remedies)} `--mode bm25` is not affected.",
    )
