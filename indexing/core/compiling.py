"""Tells a user why a process has stopped to compile, once."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

logger = logging.getLogger("lateshard.compiling")

_is_known = False


def notice(function: Callable[..., Any]) -> None:
    global _is_known
    if not _is_known and function.__module__.startswith("lateshard."):
        _is_known = True
        logger.warning(
            "Compiling kernels for this processor, which takes a minute or two and is then kept. "
            "`lateshard warm` does it ahead of time."
        )


@contextmanager
def expected() -> Iterator[None]:
    global _is_known
    before, _is_known = _is_known, True
    try:
        yield
    finally:
        _is_known = before
