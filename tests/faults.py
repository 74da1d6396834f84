"""A store that records its calls, fails at a chosen one, and runs a rival's move at a chosen moment."""

import errno
import itertools
import os
import threading

from lateshard.indexing.storage.store import Store


class FaultyStore(Store):
    """Fails call number `fail_at`, counted from 0, which its user sees as a `StoreError`.

    With `after`, the call takes effect and its reply is lost. With `crash`, every later call fails too, as if
    the process had died. It pickles as a plain store, so faults reach only work done in this process.
    """

    def __init__(self, url, fail_at=None, after=False, crash=False):
        super().__init__(url)
        self.fail_at, self.after, self.crash = fail_at, after, crash
        self.calls = []
        """(operation, key) for each call so far. A delete's key is empty."""
        self.failed = False
        self._hooks = []
        self._lock = threading.Lock()

    def __repr__(self):
        return f"FaultyStore({self.url!r}, fail_at={self.fail_at}, after={self.after}, crash={self.crash})"

    def once(self, operation, action, prefix="", after=False):
        """Runs `action()` before, or after, the next such call on a key under `prefix`. It may raise."""
        self._hooks.append((operation, prefix, after, action))

    def _io(self, operation, path, *arguments):
        key = path[len(self.url) + 1 :] if isinstance(path, str) else ""
        with self._lock:
            is_chosen = len(self.calls) == self.fail_at
            self.calls.append((operation, key))
            is_dead = self.failed and self.crash
            self.failed |= is_chosen
        if is_dead or (is_chosen and not self.after):
            raise ConnectionError("injected fault")
        self._run_hook(operation, key, after=False)
        try:
            result = super()._io(operation, path, *arguments)
        finally:
            if is_chosen:
                raise ConnectionError("injected lost reply")
        self._run_hook(operation, key, after=True)
        return result

    def _run_hook(self, operation, key, after):
        with self._lock:
            due = [hook for hook in self._hooks if (hook[0], hook[2]) == (operation, after)]
            hook = next((hook for hook in due if key.startswith(hook[1])), None)
            if hook:
                self._hooks.remove(hook)
        if hook:
            hook[3]()


class FullStore(FaultyStore):
    """A local index on a disk that is full now. Each file takes one block, and deleting it frees that block.

    The first `overdrawn` blocks that are freed go to other users.
    """

    def __init__(self, url, overdrawn=0):
        super().__init__(url)
        self._blocks = len(Store(url).list()) - overdrawn

    def _io(self, operation, path, *arguments):
        if operation in ("write", "create") and len(Store(self.url).list()) >= self._blocks:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return super()._io(operation, path, *arguments)


def every_fault(fresh_url, crash=False):
    """Yields a store that fails before call 0, then after it, then before call 1, and so on.

    `fresh_url()` prepares an index for each. Run the operation on each store: the series ends with the first
    run that made too few calls to reach its fault.
    """
    for number in itertools.count():
        for after in (False, True):
            store = FaultyStore(fresh_url(), fail_at=number, after=after, crash=crash)
            yield store
            if not store.failed:
                return
