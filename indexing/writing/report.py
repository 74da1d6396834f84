"""What a write tells its caller."""

from pydantic import Field

from lateshard.indexing.values import Value


class Report(Value):
    """The counts are of documents, except where they name something else."""

    version: int = 0
    added: int = 0
    updated: int = 0
    deleted: int = 0
    unchanged: int = 0
    skipped: int = 0
    """Rows left out: blank ones, broken ones under `skip_bad_rows`, and those that a later row replaced."""
    chunks_encoded: int = 0
    shards_reused: int = 0
    """Finished by an interrupted run, and taken over."""
    skipped_ids: tuple[str, ...] = ()
    """The first few blank rows. `duplicate_ids` and `bad_rows` are likewise examples."""
    duplicate_ids: tuple[str, ...] = ()
    bad_rows: tuple[str, ...] = ()
    added_ids: tuple[str, ...] = ()
    """A dry run's examples of what it would add. `updated_ids` and `deleted_ids` are the same."""
    updated_ids: tuple[str, ...] = ()
    deleted_ids: tuple[str, ...] = ()
    tokens_to_encode: int = 0
    """A dry run's estimate. It counts the whole of an edited document."""
    warnings: tuple[str, ...] = ()
    checks: dict[str, float] = Field(default_factory=dict)
    dry_run: bool = False

    def counts(self) -> dict[str, int]:
        return self.model_dump(include={"added", "updated", "deleted"})
