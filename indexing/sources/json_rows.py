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
_SPACE = re.compile(r"[\s\ufeff]*")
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
    scanner = _Scanner(text, file, encoding)
    while scanner.peek():
        if not scanner.skip("["):
            yield from _unwrap(scanner.line, scanner.value(), wanted)
            continue
        item = 0
        while not scanner.skip("]"):
            item += 1
            yield f"line {scanner.line}, item {item}", _as_row(scanner.value())
            if not scanner.skip(",") and scanner.peek() != "]":
                raise scanner.broken("expected , or ] after an item", scanner.line)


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


class _Scanner:
    """Takes JSON values from a stream, holding little more than one in memory."""

    def __init__(self, text: IO[str], file: SourceFile, encoding: str | None) -> None:
        self.line = 1
        self._text, self._file, self._encoding = text, file, encoding
        self._buffer = ""
        self._at = 0

    def peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        while True:
            if space := _SPACE.match(self._buffer, self._at):
                self._advance(space.end())
            if self._at < len(self._buffer) or not self._fill():
                return self._buffer[self._at : self._at + 1]

    def skip(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                # The longest token that the buffer's end can cut, other than a string, is a surrogate pair.
                maybe_cut = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if maybe_cut and self._fill():
                    continue
                raise self.broken(_cause(error), self._line_at(error.pos)) from None
            except (ValueError, RecursionError) as error:
                raise self.broken(_cause(error), self.line) from None
            self._advance(end)
            return value

    def broken(self, cause: str, line: int) -> InputError:
        return InputError(
            f"{self._file.at(line)}: not valid JSON ({cause}); correct it. "
            "--skip-bad-rows can pass a broken row only in a .jsonl file"
        )

    def _advance(self, end: int) -> None:
        self.line, self._at = self._line_at(end), end

    def _line_at(self, position: int) -> int:
        return self.line + self._buffer.count("\n", self._at, position)

    def _fill(self) -> bool:
        held = len(self._buffer) - self._at
        if held >= files.MAX_ROW_CHARACTERS:
            raise too_long(self._file)
        block = self._text.read(max(_BLOCK, held))  # Doubling keeps the work on a long value linear.
        if not block:
            return False
        self._buffer, self._at = self._buffer[self._at :] + block, 0
        try:
            utf8(block, self._encoding)
        except InputError as error:
            position = next(at for at, mark in enumerate(self._buffer) if "\ud800" <= mark <= "\udfff")
            raise InputError(f"{self._file.at(self._line_at(position))}: {error}") from None
        return True
