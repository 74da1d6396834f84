"""What a Prefect server stores and shows of a flow's parameters: no credentials, and no more than it can hold."""

import json
import re
from collections.abc import Sequence
from typing import Any

from xxhash import xxh3_64_hexdigest

SOURCES_BYTES = 32 << 10
"""A server refuses parameters of over 512 KiB, and keeps a copy for each run that it plans."""
_REST = re.compile(r"\.\.\. and [\d,]+ more \([0-9a-f]{16}\)")


def public(url: str) -> str:
    """A URL without its credentials."""
    from lateshard.indexing.sources.files import without_secrets  # It imports Arrow.

    return without_secrets(url)


def discreet(flow: Any) -> Any:
    """Decorates a flow. Its function gets its parameters whole, and the server what it may be `shown`."""
    serialize = flow.serialize_parameters
    flow.serialize_parameters = lambda parameters: shown(serialize(parameters))
    return flow


def shown(parameters: dict[str, Any]) -> dict[str, Any]:
    """Takes parameters that are JSON already. They may not have been validated."""
    cleaned = _without_credentials(parameters)
    if isinstance(cleaned.get("sources"), list):
        cleaned["sources"] = _abridged(cleaned["sources"])
    return cleaned


def is_abridged(sources: Sequence[Any]) -> bool:
    return any(_REST.fullmatch(str(source)) for source in sources)


def _without_credentials(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_credentials(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_without_credentials(each) for each in value]
    return public(value) if isinstance(value, str) and "://" in value else value


def _abridged(sources: list[Any]) -> list[Any]:
    """The first few, and a last entry that tells this list from any other."""
    size = 0
    for count, source in enumerate(sources):
        size += len(json.dumps(source)) + 2
        if size > SOURCES_BYTES:
            digest = xxh3_64_hexdigest(json.dumps(sources).encode())
            return [*sources[:count], f"... and {len(sources) - count:,} more ({digest})"]
    return sources
