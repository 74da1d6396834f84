"""Models that go on working in a forked child, which inherits the parent's memory and none of its threads."""

import ctypes
import logging  # noqa: F401  Its fork hook takes a lock that numba needs, so it has to be registered before ours.
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from lateshard.indexing.core.errors import ModelError
from lateshard.indexing.core.private_numba import compiler_lock

T = TypeVar("T")

_setting_up: dict[object, int] = {}
"""The thread of each set-up that is under way."""
_threaded: "WeakSet[PerProcess]" = WeakSet()
_held = threading.local()
_was_interrupted = False
_lost_torch_threads = False


class PerProcess(Generic[T]):
    """Holds something that has threads of its own. A forked child makes another when it first needs one."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._value: T | None = make()
        _threaded.add(self)

    def get(self) -> T:
        if self._value is None:
            self._value = self._make()
        return self._value

    def abandon(self) -> None:
        # It is never freed, even at exit, because its destructor would wait for those threads.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._value))
        self._value = None


@contextmanager
def setting_up() -> Iterator[None]:
    """Marks imports and loading. A fork in their midst leaves the child with locks that nobody will release."""
    if _was_interrupted:
        raise ModelError(
            "This process was forked while another thread was loading a model, so it cannot load one. "
            "Fork when that call has returned, or use multiprocessing's 'spawn' start method."
        )
    step = object()
    _setting_up[step] = threading.get_ident()
    try:
        yield
    finally:
        del _setting_up[step]


def hold_across_forks(lock: Any) -> None:
    """A fork waits for this lock, so that the child finds it free and what it guards whole."""
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def torch_threads(wanted: int) -> int:
    """How many threads torch can use here. With more than one, OpenMP would wait for the parent's."""
    return 1 if _lost_torch_threads else wanted


def _wait_for_compiler() -> None:
    _held.compiler = compiler_lock()
    if _held.compiler:
        _held.compiler.acquire()


def _release_compiler() -> None:
    if _held.compiler:
        _held.compiler.release()


def _recover() -> None:
    global _was_interrupted, _lost_torch_threads
    _release_compiler()
    _was_interrupted |= any(thread != threading.get_ident() for thread in _setting_up.values())
    for holder in _threaded:
        holder.abandon()
    if "tokenizers" in sys.modules:  # It turns its threads off by itself only where this is not set.
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
    # Another thread may have been half-way through importing torch.
    if set_threads := getattr(sys.modules.get("torch"), "set_num_threads", None):
        _lost_torch_threads = True
        set_threads(1)


os.register_at_fork(before=_wait_for_compiler, after_in_parent=_release_compiler, after_in_child=_recover)
