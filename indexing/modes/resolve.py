"""From what a user asks of a build to the settings that the index will hold."""

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.settings import (
    DEFAULT_MODEL,
    DEFAULT_SPLADE_MODEL,
    BuildOptions,
    IndexSettings,
    ModelPin,
    Overlap,
)
from lateshard.indexing.models.checkpoint import Checkpoint
from lateshard.indexing.models.config import ModelKind
from lateshard.indexing.models.revisions import identify, is_folder

CHUNK_TOKENS_WITHOUT_MAXSIM = 256
LEAST_TEXT_TOKENS = 4


def resolve_settings(options: BuildOptions, current: IndexSettings | None) -> IndexSettings:
    """Apply options over an index's settings, or the defaults. Only a newly named model is looked at."""
    base = current or IndexSettings(model=None, chunk_tokens=CHUNK_TOKENS_WITHOUT_MAXSIM)
    if options.language is not None:
        from lateshard.indexing.modes.sparse.analysis import Analyzer  # It imports numba.

        Analyzer(options.language)  # Refuse an unknown language before any model is fetched.
    splade = _splade(options, base.splade)
    model = _model(options, current)
    pins = [pin for pin in (model, splade) if pin is not None]

    # A length that was the old models' default follows the models. One that the user chose stays.
    was_default = base.chunk_tokens == _default_chunk_tokens(base.model, base.splade)
    kept_tokens = _default_chunk_tokens(model, splade) if was_default else base.chunk_tokens
    chunk_tokens = options.chunk_tokens or kept_tokens
    overlap = base.overlap if options.overlap is None else options.overlap
    _check_lengths(chunk_tokens, overlap, pins)

    return base.but(
        model=model,
        splade=splade,
        bits=options.bits or base.bits,
        pool=options.pool or base.pool,
        chunk_tokens=chunk_tokens,
        overlap=overlap,
        language=options.language or base.language,
        sparse_step=base.sparse_step if splade == base.splade else None,
        source=base.source.changed_by(options),
    )


def will_have_model(options: BuildOptions, current: IndexSettings | None) -> bool:
    """What `resolve_settings` would say, without fetching any."""
    model = options.model or (
        DEFAULT_MODEL if current is None else current.model.name if current.model else None
    )
    has_splade = bool(current and current.splade) if options.splade is None else options.splade
    splade = options.splade_model or (DEFAULT_SPLADE_MODEL if has_splade else None)
    return any(name and name.lower() != "none" for name in (model, splade))


def _model(options: BuildOptions, current: IndexSettings | None) -> ModelPin | None:
    if options.model is None and current is not None:
        return current.model
    name = DEFAULT_MODEL if options.model is None else options.model
    return _pin(name, "maxsim", current.model if current else None, options)


def _splade(options: BuildOptions, current: ModelPin | None) -> ModelPin | None:
    if options.splade_model is not None:
        if options.splade is False:
            raise InputError("A SPLADE model is named, but SPLADE is turned off. Leave one of the two out.")
        return _pin(options.splade_model, "splade", current, options)
    if options.splade is None:
        return current
    return (current or _pin(DEFAULT_SPLADE_MODEL, "splade", None, options)) if options.splade else None


def _pin(name: str, kind: ModelKind, current: ModelPin | None, options: BuildOptions) -> ModelPin | None:
    if name.lower() == "none":
        return None
    # Naming a folder again takes its present files, but a hub name keeps its commit until given another.
    if current and not is_folder(current) and name in (current.name, f"{current.name}@{current.revision}"):
        return current
    pin = identify(name)
    if current and (pin.name, pin.revision) == (current.name, current.revision):
        return current
    return Checkpoint(pin, kind, trust_remote_code=options.trust_remote_code).described()


def _default_chunk_tokens(model: ModelPin | None, splade: ModelPin | None) -> int:
    tokens = model.config.get("document_length") if model else None
    tokens = tokens or CHUNK_TOKENS_WITHOUT_MAXSIM
    return min(tokens, splade.config.get("document_length", tokens)) if splade else tokens


def _check_lengths(chunk_tokens: int, overlap: Overlap, pins: list[ModelPin]) -> None:
    if overlap != "auto" and overlap > chunk_tokens // 2:
        raise InputError(
            f"An overlap of {overlap} tokens is over half of a chunk of {chunk_tokens}. "
            f"Give an --overlap of at most {chunk_tokens // 2}, or raise --chunk-tokens."
        )
    for pin in pins:
        framing = pin.config["document"]
        least = len(framing["head"]) + len(framing["tail"]) + LEAST_TEXT_TOKENS
        if not least <= chunk_tokens <= framing["max_tokens"]:
            raise InputError(
                f"The model {pin.name!r} cannot take chunks of {chunk_tokens} tokens. "
                f"Give --chunk-tokens from {least} to {framing['max_tokens']}."
            )
