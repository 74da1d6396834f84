"""How long old versions and idle writes are kept."""

from pydantic import Field

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.values import Value

HOUR = 3600
DAY = 24 * HOUR
RETAIN_DAYS = 7
GRACE_HOURS = 24
RETAIN_SECONDS = RETAIN_DAYS * DAY
GRACE_SECONDS = GRACE_HOURS * HOUR


class Retention(Value):
    """What a user may ask of GC."""

    retain_days: float | None = Field(
        default=None,
        description=f"Keep a replaced version this long.  [default: the index's own, at first {RETAIN_DAYS}]",
    )
    grace_hours: float | None = Field(
        default=None,
        description=f"Take a write for abandoned once it is idle this long.  [default: {GRACE_HOURS}]",
    )


def periods(retain_days: float | None, grace_hours: float | None) -> tuple[float | None, float | None]:
    """A user's two periods, checked and in seconds. None stands for one that was not given."""
    seconds = retain_days and retain_days * DAY, grace_hours and grace_hours * HOUR
    check_periods(*seconds)
    return seconds


def check_periods(retain_seconds: float | None, grace_seconds: float | None) -> None:
    for name, seconds in {"retention": retain_seconds, "grace": grace_seconds}.items():
        if seconds is not None and not seconds >= 0:
            raise InputError(f"The {name} period is {seconds} seconds. It must be zero or more.")


def remembered(earlier: float | None, retain_seconds: float | None, grace_seconds: float | None) -> float:
    """The index's own retention after a run of GC. One under the default is meant for that run alone."""
    if retain_seconds is None or retain_seconds < RETAIN_SECONDS:
        retain_seconds = earlier or RETAIN_SECONDS
    return max(retain_seconds, grace_seconds or 0)
