"""The envelope round every file of the log: JSON that states its kind, format and checksum."""

import json
import re
from typing import ClassVar, TypeVar

from lateshard.indexing.core.errors import DamagedError
from lateshard.indexing.core.values import Value
from lateshard.indexing.storage.manifest import FORMAT
from lateshard.indexing.storage.store import REPAIR, checksum


class Sealable(Value):
    stored_as: ClassVar[str]
    """The kind that its files state. It is part of the format, and so outlasts any renaming of the class."""


Sealed = TypeVar("Sealed", bound=Sealable)

# Every later format starts this way too, so that this release can tell a newer file from a damaged one.
OPENING = re.compile(rb'\{"lateshard":"\w+","format":(\d{1,9}),')
CONTENT = b'"content":'


class TooNewError(DamagedError):
    """Unlike damage, this is never worked around: the file is whole, and its meaning is unknown."""


def seal(value: Sealable) -> bytes:
    # The standard library's JSON keeps lone surrogates, which pydantic's refuses.
    content = json.dumps(value.model_dump(), separators=(",", ":")).encode()
    # Copies of a value skip validation, and what is published must be readable.
    type(value).model_validate(json.loads(content))
    return _envelope(type(value), content)


def unseal(kind: type[Sealed], data: bytes, path: str) -> Sealed:
    opening = OPENING.match(data)
    format = int(opening[1]) if opening else FORMAT
    if format > FORMAT:
        raise TooNewError(
            f"{path} is in format {format}, and this release reads up to format {FORMAT}. "
            "To open it, upgrade lateshard."
        )
    content = data.partition(CONTENT)[2].removesuffix(b"}\n")
    if not format or data != _envelope(kind, content, format):
        raise DamagedError(f"{path} is damaged, or is not a lateshard {kind.stored_as}. {REPAIR}")
    try:
        return kind.model_validate(json.loads(content))
    except ValueError:
        raise DamagedError(f"{path} holds fields that this release does not know. {REPAIR}") from None


def _envelope(kind: type[Sealable], content: bytes, format: int = FORMAT) -> bytes:
    header = f'{{"lateshard":"{kind.stored_as}","format":{format},"checksum":"{checksum(content)}",'
    return header.encode() + CONTENT + content + b"}\n"
