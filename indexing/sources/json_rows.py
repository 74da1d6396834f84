"""Rows of JSON Lines and JSON files."""

import json
import re
import reprlib
from collections.abc import Iterator, Sequence
from typing import IO, Any

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.sources import files
from lateshard.indexing.sources.fields import Field, MissingField
from lateshard.indexing.sources.files import Row, SourceFile, read_lines, too_long, utf8
from lateshard.indexing.sources.jsontext import parse_json

_BLOCK = 1 << 20
_VISIBLE = re.compile(r"[^\s\ufeff]")
_STEPS = {("outside", "["): "inside", ("after an item", ","): "inside"}
_STEPS |= {("inside", "]"): "outside", ("after an item", "]"): "outside"}
_DECODER = json.JSONDecoder(strict=False)


def json_lines(text: IO[str], file: SourceFile, encoding: str | None) -> Iterator[Row]:
    for number, line in read_lines(text, file):
        if not line or line.isspace():
            continue
        try:
            row = _as_row(parse_json(utf8(line, encoding)))
        except InputError as error:
            row = error
        except (ValueError, RecursionError) as error:
            column = f", column {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else ""
            row = InputError(
                f"not valid JSON ({_cause(error)}{column}); put one whole object on each line, "
                "or name the file .json if it holds one array"
            )
        yield number, row


def json_values(
    text: IO[str], file: SourceFile, encoding: str | None, wanted: Sequence[Field]
) -> Iterator[Row]:
    """The items of an array, streamed; or objects, which may wrap the rows."""
    for line, item, value in _values(text, file, encoding):
        yield from [(f"line {line}, item {item}", _as_row(value))] if item else _unwrap(line, value, wanted)


def _unwrap(line: int, value: Any, wanted: Sequence[Field]) -> Iterator[Row]:
    """An object is a row, unless it holds one list of rows, or rows keyed by the first wanted field."""
    if not isinstance(value, dict) or _has(value, wanted):
        yield line, _as_row(value)
        return
    lists = [
        items for items in value.values() if isinstance(items, list) and items and _has(items[0], wanted)
    ]
    if len(lists) == 1:
        yield from ((f"item {number}", _as_row(item)) for number, item in enumerate(lists[0], 1))
    elif value and all(_has(item, wanted[1:]) for item in value.values()):
        for key, item in value.items():
            yield f"key {key!r:.200}", item if _has(item, wanted) else {wanted[0].names[0]: key, **item}
    else:
        yield line, value


def _has(value: Any, wanted: Sequence[Field]) -> bool:
    return isinstance(value, dict) and all(field.is_met(value) for field in wanted)


def _as_row(value: Any) -> dict[str, Any] | InputError:
    if isinstance(value, dict):
        return value
    remedy = "; name the file .json if it holds one array" if isinstance(value, list) else ""
    return MissingField(f"the row is {reprlib.repr(value)}, not an object with named fields{remedy}")


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return error.msg.removesuffix(" at").removesuffix(" starting")
    return "nested too deeply" if isinstance(error, RecursionError) else "a number is too long"


def _values(text: IO[str], file: SourceFile, encoding: str | None) -> Iterator[tuple[int, int, Any]]:
    """Each value's line, its number in the array or else 0, and the value. Little more than one is in memory."""
    buffer, at, line, item, state = "", 0, 1, 0, "outside"
    while True:
        start = match.start() if (match := _VISIBLE.search(buffer, at)) else len(buffer)
        line, at = line + buffer.count("\n", at, start), start
        if step := _STEPS.get((state, buffer[at : at + 1])):
            at, item, state = at + 1, 0 if step == "outside" else item, step
            continue
        try:
            if state == "after an item":
                raise json.JSONDecodeError("expected , or ] after an item", "", at)
            value, end = _DECODER.raw_decode(buffer, at)
        except (ValueError, RecursionError) as error:
            position = getattr(error, "pos", at)
            # The longest token that the buffer's end can cut, other than a string, is a surrogate pair.
            may_be_cut = _cause(error).startswith("Unterminated") or position > len(buffer) - 16
            if may_be_cut and (more := _extended(buffer[at:], line, text, file, encoding)):
                buffer, at = more, 0
                continue
            if state == "outside" and at == len(buffer):
                return
            raise InputError(
                f"{file.at(line + buffer.count(chr(10), at, position))}: not valid JSON ({_cause(error)}); "
                "correct it. --skip-bad-rows can pass a broken row only in a .jsonl file"
            ) from None
        item, state = (0, state) if state == "outside" else (item + 1, "after an item")
        yield line, item, value
        line, at = line + buffer.count("\n", at, end), end


def _extended(held: str, line: int, text: IO[str], file: SourceFile, encoding: str | None) -> str:
    """With more of the file, or empty at its end. Doubling keeps the work on a long value linear."""
    if len(held) >= files.MAX_ROW_CHARACTERS:
        raise too_long(file)
    block = text.read(max(_BLOCK, len(held)))
    try:
        utf8(block, encoding)
    except InputError as error:
        before = re.split("[\ud800-\udfff]", held + block, maxsplit=1)[0]
        raise InputError(f"{file.at(line + before.count(chr(10)))}: {error}") from None
    return block and held + block
