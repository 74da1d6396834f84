"""The errors that lateshard raises, split by what the caller should do about them.

Each takes one message, which names the value at fault and the remedy.
"""

from lateshard.indexing.core.spelling import spelled


class LateshardError(Exception):
    """The root of every error below."""

    @property
    def with_flags(self) -> str:
        return super().__str__()

    def __str__(self) -> str:
        return spelled(self.with_flags)


class InputError(LateshardError, ValueError):
    """A source, setting, query or filter is wrong. Correct it and try again."""


class NotFoundError(InputError):
    """The index, version or document does not exist."""


class ForbiddenError(InputError):
    """The caller's key or token does not allow this."""


class ModelError(LateshardError):
    """A model cannot be fetched, loaded or used."""


class StoreError(LateshardError):
    """The store cannot be read or written. Trying again may help."""


class DamagedError(LateshardError):
    """A file of the index is damaged, foreign, or written by a newer release."""


class ConflictError(LateshardError):
    """Another writer got in the way, and nothing was published. Run the operation again."""


class RevokedError(ConflictError):
    """An erasure or garbage collection gave the write up while it ran."""


class CheckError(LateshardError):
    """The new version failed a check, and was not published."""


class ClusterError(LateshardError):
    """Ray or Prefect cannot be reached, or cannot do the work that was asked for."""
