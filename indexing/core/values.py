"""The base of every typed value that is stored, sent to a worker or taken from a user."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from lateshard.indexing.core.errors import InputError

MAX_EXAMPLES = 20
"""How many ids or rows of one kind a report names."""


class Value(BaseModel):
    """Immutable, and strict about names: an unknown setting is refused, never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """Build from a user's input, raising `InputError` for each field at fault."""
        try:
            return cls(**fields)
        except ValidationError as error:
            faults = (": ".join([*map(str, fault["loc"]), fault["msg"]]) for fault in error.errors())
            raise InputError("; ".join(faults).replace("Value error, ", "")) from None

    def but(self, **changes: Any) -> Self:
        """A copy with some fields replaced."""
        return self.model_copy(update=changes)
