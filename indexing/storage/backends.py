"""What the raw operations of every kind of store have in common.

Paths in a back end are whole and trusted, and errors are the platform's own. `Store` takes care of both.
"""

import errno
import re
import uuid
from typing import NamedTuple

TEMPORARY = ".lateshard-tmp-"
"""Starts the name of a file that is in use for a moment only. A crash may leave one behind."""
PARALLEL_REQUESTS = 8
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


class Entry(NamedTuple):
    key: str
    size: int
    modified: float
    """Seconds since the epoch, by the store's clock."""


def temporary_name() -> str:
    return TEMPORARY + uuid.uuid4().hex


def describe(error: BaseException) -> str:
    """A platform's error in a few words. A signed URL loses its query, which holds its secret."""
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return re.sub(r"(://[^\s?]*)\?\S+", r"\1", cause).rstrip(".")
