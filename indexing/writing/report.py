"""What a write tells its caller."""

from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import Field

from lateshard.indexing.core.spelling import spelled
from lateshard.indexing.core.values import MAX_EXAMPLES, Value

_MEANINGS = {
    "skipped_ids": "Skipped rows with no text, such as: {}",
    "duplicate_ids": "Some ids occur twice, and the last row of each was kept: {}",
    "ambiguous_values": (
        "Some values can be read in two ways, such as {}. A filter for a number or a date finds one only if "
        "every reading passes. Write dates as 2024-01-31, and numbers as 1234.5."
    ),
    "kept_ids": (
        "Some documents have left the source, and stay because they were upserted since: {}. "
        "Delete them, or add --prune."
    ),
}


class Report(Value):
    """The counts are of documents, except where they name something else.

    They are those of the commit, but a rebuild's compare with the version that it started from.
    """

    version: int = 0
    added: int = 0
    updated: int = 0
    deleted: int = 0
    unchanged: int = 0
    skipped: int = 0
    """Rows left out: blank, replaced by a later one, or broken under `skip_bad_rows`. And unreadable files."""
    chunks_encoded: int = 0
    shards_reused: int = 0
    """Finished by an interrupted run, and taken over."""
    skipped_ids: tuple[str, ...] = ()
    """The first few blank rows. `duplicate_ids` and `bad_rows` are likewise examples."""
    duplicate_ids: tuple[str, ...] = ()
    bad_rows: tuple[str, ...] = ()
    ambiguous_values: tuple[str, ...] = ()
    """Examples of written metadata that may be read in two ways."""
    kept_ids: tuple[str, ...] = ()
    """Examples of documents that the source has dropped, and that stay because they were upserted since."""
    added_ids: tuple[str, ...] = ()
    """A dry run's examples of what it would add. `updated_ids` and `deleted_ids` are the same."""
    updated_ids: tuple[str, ...] = ()
    deleted_ids: tuple[str, ...] = ()
    tokens_to_encode: int = 0
    """A dry run's estimate. It counts the whole of an edited document."""
    field_types: dict[str, str] = Field(default_factory=dict)
    """What the metadata columns of CSV, TSV and Excel files were read as."""
    warnings: tuple[str, ...] = ()
    """All that the writer should know, in sentences. Every interface shows these."""
    checks: dict[str, float] = Field(default_factory=dict)
    dry_run: bool = False

    def counts(self) -> dict[str, int]:
        return self.model_dump(include={"added", "updated", "deleted"})

    def warning(self, *sentences: str) -> "Report":
        """With these warnings too."""
        return self.but(warnings=tuple(dict.fromkeys(map(spelled, (*self.warnings, *sentences)))))

    def measuring(self, **figures: float | None) -> "Report":
        """With these checks' figures too, where there are any."""
        return self.but(
            checks=self.checks | {name: each for name, each in figures.items() if each is not None}
        )

    @staticmethod
    def total(reports: Sequence["Report"]) -> "Report":
        """The sums of the counts, and the first few of each kind of example."""
        totals: dict[str, Any] = {}
        for report in reports:
            for name in report.model_fields_set:
                value = getattr(report, name)
                totals[name] = totals[name] + value if name in totals else value
        return Report().but(
            **{
                name: each[:MAX_EXAMPLES] if isinstance(each, tuple) else each
                for name, each in totals.items()
            }
        )

    def explained(self) -> "Report":
        """With a warning for each kind of example."""
        found = {name: ", ".join(getattr(self, name)) for name in _MEANINGS}
        return self.warning(
            *(_MEANINGS[name].format(each) for name, each in found.items() if each), *self.bad_rows
        )


class EraseReport(Value):
    version: int
    erased: int
    """How many documents were found, deleted ones included."""
    deleted: int
    """How many of them could still be searched."""
    lost_versions: tuple[int, ...] | None
    """The first and the last of those that can no longer be opened or restored."""
    warnings: tuple[str, ...]


Written = TypeVar("Written", Report, EraseReport)
