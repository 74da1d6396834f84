"""The modes that there are."""

from typing import Annotated, Any

from pydantic import AfterValidator, WithJsonSchema

from lateshard.indexing.modes.bm25 import Bm25
from lateshard.indexing.modes.maxsim.mode import MaxSim
from lateshard.indexing.modes.mode import Mode
from lateshard.indexing.modes.splade import Splade

MODES: dict[str, Mode[Any]] = {mode.name: mode for mode in (MaxSim(), Splade(), Bm25())}
"""Best first: a search takes the first that can answer it."""
HYBRID = "hybrid"


def _among(name: str, *others: str) -> str:
    if name not in MODES and name not in others:
        *firsts, last = map(repr, [*MODES, *others])
        raise ValueError(f"Input should be {', '.join(firsts)} or {last}")
    return name


ModeName = Annotated[str, AfterValidator(_among), WithJsonSchema({"type": "string", "enum": [*MODES]})]
ModeOrHybrid = Annotated[
    str,
    AfterValidator(lambda name: _among(name, HYBRID)),
    WithJsonSchema({"type": "string", "enum": [*MODES, HYBRID]}),
]
