"""Which field of a row is its id, its text and its title, and what is left as metadata."""

import numbers
import re
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.settings import BuildOptions, SourceOptions
from lateshard.indexing.sources.jsontext import parse_json
from lateshard.indexing.sources.own import OWN_FIELDS, IsOwn, Own, read_own, take_own, without_model
from lateshard.indexing.sources.typed_values import as_declared, types_in

ID_NAMES = ("id", "_id", "doc_id", "document_id", "pid", "passage_id", "docno", "uid", "uuid")
TEXT_NAMES = (
    "text",
    "contents",
    "content",
    "body",
    "page_content",
    "passage",
    "document",
    "abstract",
    "本文",
)
TITLE_NAMES = ("title", "headline", "heading", "タイトル", "題名")
QUESTION_AND_ANSWER = (("question", "質問"), ("answer", "回答"))
"""With `row_ids`, these are the text of a row that has no other."""

_SEPARATORS = re.compile(r"(?<=.)[\s_-]")
_MAX_LAYOUTS = 1024
_NAMES_SHOWN = 30

_Layout = tuple[str | None, list[str], str | None, str | None, dict[str, str]]
"""The names of a row's id, text, title and nested metadata, and of those `OWN_FIELDS` that it has."""


class MissingField(InputError):
    """A row or a header lacks a field that is needed."""


@dataclass(frozen=True)
class Field:
    """A field to look for, by any of its `names`, best first."""

    role: str
    names: tuple[str, ...]
    flag: str | None = None
    """The command-line flag with which a user names the field."""
    instead: tuple[str, ...] = ()
    """A row that has one of these can do without it."""
    is_optional: bool = False

    def is_met(self, present: Collection[Any]) -> bool:
        return bool(self.is_optional or self.find(present) or Field(self.role, self.instead).find(present))

    def find(self, present: Iterable[Any]) -> str | None:
        """The field's name as it is written among `present`. Case, spaces and `_` or `-` may differ."""
        written = [name for name in present if isinstance(name, str)]
        folded = {fold(name): name for name in reversed(written)}
        for name in self.names:
            if name in written:
                return name
            if fold(name) in folded:
                return folded[fold(name)]
        return None

    def require(self, present: Collection[Any]) -> str:
        name = self.find(present)
        if name is None:
            raise self.missing(present)
        return name

    def missing(self, present: Iterable[Any]) -> MissingField:
        found = ", ".join([reprlib.repr(name) for name in present][:_NAMES_SHOWN]) or "none"
        remedy = f"Name the right one with {self.flag}" if self.flag else "Rename the right one"
        remedy += ", or number the rows with --row-ids" * (self.flag == "--id-field")
        return MissingField(
            f"no {self.role} field (looked for {', '.join(self.names)}); the fields are {found}. {remedy}"
        )


def fold(name: str) -> str:
    """The same for two names that differ only in case, spaces, `_` and `-`."""
    return _SEPARATORS.sub("", name.strip()).casefold()


class DocumentFields:
    """Takes rows apart. Each row is judged by its own names, so it does not matter where a file is split."""

    def __init__(self, options: SourceOptions, is_own: IsOwn = without_model) -> None:
        self._is_own = is_own
        self.id = replace(_field("id", options.id_field or ID_NAMES), is_optional=bool(options.row_ids))
        is_open = options.row_ids and not options.text_field
        self._pair = [_field("text", names) for names in QUESTION_AND_ANSWER if is_open]
        instead = ("vectors", "sparse", *(QUESTION_AND_ANSWER[1] if is_open else ()))
        self.text = replace(_field("text", options.text_field or TEXT_NAMES), instead=instead)
        """A row needs one of its names."""
        self._declared = {fold(name): kind for name, kind in options.field_types.items()}
        self.title = _field("title", options.title_field or TITLE_NAMES)
        self._texts = [_field("text", name) for name in text_names(options)] or [self.text]
        self.seen: dict[str, None] = {}
        """The first few names in the rows so far, and those of their text and title."""
        self.types: dict[str, set[str]] = {}
        """What the columns of tables have held so far."""
        self._layouts: dict[tuple[Any, ...], _Layout] = {}

    def pick(
        self,
        row: dict[str, Any],
        convert: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
        row_id: Callable[[], str] = str,
    ) -> tuple[str, str, str, dict[str, Any], Own | None]:
        """The row's id, text, title, metadata and own vectors. Uses the row up. `convert` types the extra fields."""
        names = tuple(row)
        id_name, text_names, title_name, nested_name, own_names = self._layouts.get(names) or self._layout(
            names
        )
        brought = take_own(row, own_names, self._is_own) if own_names else None
        if not text_names and not brought and len(row) == len(names):  # With empty vectors it is only blank.
            raise self.text.missing(names)

        id = as_id(row[id_name] if id_name else row_id())
        text = "\n\n".join(filter(None, [as_text(row[name], "text", id) for name in text_names]))
        title = as_text(row[title_name], "title", id) if title_name else ""
        for name in (id_name, *text_names, title_name):
            if name:
                row.pop(name, None)
        metadata = convert(row) if convert else row
        if nested_name and (nested_name := _NESTED.find(metadata)):
            _merge_nested(metadata, nested_name)
        return id, text, title, self.declared(metadata), read_own(id, brought) if brought else None

    def note_types(self, metadata: dict[str, Any]) -> None:
        for name, value in metadata.items():
            if name in self.types or len(self.types) < _MAX_LAYOUTS:
                self.types.setdefault(name, set()).update(types_in(value))

    def type_of(self, name: str) -> str | None:
        return self._declared.get(fold(name))

    def declared(self, metadata: dict[str, Any], parent: str = "") -> dict[str, Any]:
        """With each field that has a declared type in that type."""

        def value_of(path: str, value: Any) -> Any:
            if kind := self.type_of(path):
                return as_declared(value, kind, path)
            is_parent = isinstance(value, dict) and any(
                each.startswith(fold(path) + ".") for each in self._declared
            )
            return self.declared(value, f"{path}.") if is_parent else value

        if not self._declared:
            return metadata
        return {name: value_of(f"{parent}{name}", value) for name, value in metadata.items()}

    def taken(self, names: Collection[Any]) -> set[str | None]:
        """Those of a row's names that are not metadata."""
        return {self.id.find(names), *self._text_names(names), self.title.find(names)}

    def _text_names(self, names: Collection[Any]) -> list[str]:
        usual, pair = ([field.find(names) for field in fields] for fields in (self._texts, self._pair))
        return [*dict.fromkeys(filter(None, usual if any(usual) else pair))]

    def _layout(self, names: tuple[Any, ...]) -> _Layout:
        id_name = self.id.find(names) if self.id.is_optional else self.id.require(names)
        text_names = self._text_names(names)
        title_name = self.title.find(name for name in names if name not in text_names)
        shown = names[: max(_NAMES_SHOWN - len(self.seen), 0)]
        self.seen.update(dict.fromkeys(filter(None, [*shown, *text_names, title_name])))
        if len(self._layouts) >= _MAX_LAYOUTS:
            self._layouts.clear()
        others = [name for name in names if name not in (id_name, *text_names, title_name)]
        own_names = {role: name for role in OWN_FIELDS if (name := Field(role, (role,)).find(others))}
        self._layouts[names] = id_name, text_names, title_name, _NESTED.find(names), own_names
        return self._layouts[names]


_NESTED = Field("metadata", ("metadata",))


def _field(role: str, names: str | tuple[str, ...]) -> Field:
    return Field(role, (names,) if isinstance(names, str) else names, f"--{role}-field")


def text_names(options: SourceOptions | BuildOptions) -> tuple[str, ...]:
    return _field("text", options.text_field or ()).names


def named_fields(options: BuildOptions) -> list[Field]:
    """The text and title fields that a user has asked for."""
    titles = [_field("title", options.title_field)] if options.title_field else []
    return [_field("text", name) for name in text_names(options)] + titles


def require_named(options: BuildOptions, seen: Iterable[str]) -> None:
    """A row or a file may lack a title, or one of several texts. A name that none has can only be a mistake."""
    if names := dict.fromkeys(seen):
        for field in named_fields(options):
            field.require(names)


def as_ids(values: Any) -> list[str]:
    """The distinct ids in a caller's list. A filter or a table would iterate too, as its names."""
    if (
        isinstance(values, str | bytes | Mapping)
        or not isinstance(values, Iterable)
        or hasattr(values, "columns")
    ):
        raise InputError(f"Give a list of ids, such as ['a', 'b'], and not {reprlib.repr(values)}.")
    return list(dict.fromkeys(str(value) if isinstance(value, str) else as_id(value) for value in values))


def as_id(value: Any) -> str:
    if isinstance(value, str) and value.strip():
        return str(value)
    if isinstance(value, int | UUID | numbers.Integral) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, bytes):
        return as_id(as_text(value, "id", value))
    if value is None or isinstance(value, str) or (isinstance(value, float) and value != value):
        raise InputError("the id is empty; give every row an id")
    # pandas writes whole numbers as 7.0. From 2^53 on, a float no longer says which one was meant.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, Decimal) and value.is_finite():
        return f"{value:f}"
    raise InputError(f"the id {reprlib.repr(value)} is neither text nor an exact integer; write it as text")


def as_text(value: Any, role: str, id: str | bytes) -> str:
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, numbers.Number) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
    if isinstance(value, list | tuple | np.ndarray) and not any(
        isinstance(part, Iterable) and not isinstance(part, str) for part in value
    ):
        parts = filter(None, (as_text(part, role, id) for part in value))
        return (" " if role == "title" else "\n\n").join(parts)
    raise InputError(
        f"the {role} of {id!r:.200} is {reprlib.repr(value)}, not text; give a string, or a list of them"
    )


def _merge_nested(metadata: dict[str, Any], name: str) -> None:
    """Lift a `metadata` object's fields to the top. One that clashes with another field stays nested."""
    nested = metadata[name]
    if isinstance(nested, str) and nested.startswith("{"):  # How an object is kept in a table's cell.
        with suppress(ValueError, RecursionError):
            nested = parse_json(nested.encode())
    if nested is not None and not isinstance(nested, dict | Mapping):
        return
    del metadata[name]
    if not nested:
        return
    clashes = {key: value for key, value in nested.items() if key in metadata and metadata[key] != value}
    metadata.update({key: value for key, value in nested.items() if key not in metadata})
    if clashes:
        metadata[name] = {name: metadata[name], **clashes} if name in metadata else clashes
