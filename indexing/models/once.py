"""A lazy attribute that is safe to share between threads."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from lateshard.indexing.core.forking import setting_up

T = TypeVar("T")


class once(Generic[T]):
    """Like `functools.cached_property`, which from Python 3.12 may compute a value twice."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, _owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        name, attributes = self._compute.__name__, vars(instance)
        with setting_up(), attributes.setdefault(f"_{name}_lock", threading.Lock()):
            if name not in attributes:
                attributes[name] = self._compute(instance)
            return attributes[name]
