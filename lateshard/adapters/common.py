"""What the retrievers have in common."""

from typing import Any, Protocol, runtime_checkable

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.search.hit import Hit, Hits
from lateshard.indexing.search.options import SearchOptions


@runtime_checkable
class Searchable(Protocol):
    def search(self, query: str, k: int = ..., **options: Any) -> Hits: ...


def check(index: object, k: int, options: dict[str, Any]) -> None:
    """Refuse a wrong setting where the retriever is made, and not deep in a chain's first run."""
    if not isinstance(index, Searchable):
        raise InputError(
            f"The index is a {type(index).__name__}. Pass what lateshard.open or lateshard.connect returns."
        )
    SearchOptions.of(**{"k": k, **options})


def chunk_id(hit: Hit) -> str:
    """Frameworks drop results that share an id, so two chunks of one document must not."""
    return f"{hit.id}#{hit.start}-{hit.end}"


def metadata_with_title(hit: Hit) -> dict[str, Any]:
    return {"title": hit.title, **hit.metadata} if hit.title else dict(hit.metadata)
