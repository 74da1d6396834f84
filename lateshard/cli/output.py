"""Printing results. Text from documents never reaches a terminal as markup or as control codes."""

import json
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep_lines: bool = False) -> str:
    """Of the same length, so that offsets hold."""

    def stand_in(match: re.Match[str]) -> str:
        if keep_lines and match[0] == "\n":
            return "\n"
        return " " if match[0].isspace() else "\ufffd"

    return _UNSAFE.sub(stand_in, text)


def say(line: str = "") -> None:
    sys.stdout.write(printable(line) + "\n")


def warn(line: str) -> None:
    sys.stderr.write(f"Warning: {printable(line)}\n")


@contextmanager
def waiting(message: str, after_seconds: float = 4) -> Iterator[None]:
    """Tell someone at a terminal why the block is slow, if it is."""
    timer = threading.Timer(after_seconds, sys.stderr.write, [message + "\n"])
    if sys.stderr.isatty():
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def print_json(value: Any) -> None:
    sys.stdout.write(json.dumps(value) + "\n")


def print_fields(fields: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(fields)
    width = max(map(len, fields))
    for name, value in fields.items():
        if value is not None:
            say(f"{name.replace('_', ' '):<{width}}  {_plain(value)}")
    return None


def _plain(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {_plain(each)}" for name, each in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_plain, value))
    if isinstance(value, float):
        return f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)
