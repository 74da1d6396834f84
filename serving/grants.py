"""What the sender of a request may do."""

from dataclasses import dataclass

from lateshard.indexing.core.errors import ForbiddenError
from lateshard.indexing.filters.syntax import Restriction


@dataclass(frozen=True)
class Grant:
    id: str | None
    """Names its key or token in the access log."""
    may_write: bool = False
    indexes: frozenset[str] | None = None
    """A token's. A key opens them all."""
    restriction: Restriction | None = None
    expires: float = float("inf")

    def opens(self, index: str) -> bool:
        return self.indexes is None or index in self.indexes

    def require_whole_index(self, action: str) -> None:
        if self.restriction:
            raise ForbiddenError(f"{action} concerns the whole index. Use a key, or a token with no filter.")
