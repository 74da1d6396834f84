"""A store on a local disk."""

import contextlib
import os
import shutil
from collections.abc import Iterator

from lateshard.indexing.core.errors import StoreError
from lateshard.indexing.storage.backends import NO_SPACE, Entry, temporary_name

READ_ONLY = 0o444
"""Readers map these files, and would crash if a program such as `cp` rewrote one in place."""


class LocalBackend:
    """fsspec's local writes are neither atomic nor durable, so this uses the operating system directly."""

    def __init__(self, root: str) -> None:
        self._root = root

    def read(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read()

    def read_range(self, path: str, start: int, stop: int) -> bytes:
        with open(path, "rb") as file:
            file.seek(start)
            return file.read(stop - start)

    def download(self, path: str, target: str) -> None:
        shutil.copyfile(path, target)

    def write(self, path: str, data: memoryview) -> None:
        with _staged(path, data) as temporary:
            os.replace(temporary, path)

    def create(self, path: str, data: memoryview) -> bool:
        with _staged(path, data) as temporary:
            try:
                os.link(temporary, path)
            except FileExistsError:
                return False
        return True

    def probe(self, root: str) -> None:
        """Its file is empty, so that it passes on a full disk."""
        _make_folder(root)
        first, second = (os.path.join(root, temporary_name()) for _ in range(2))
        try:
            open(first, "xb").close()
            if fault := _fault_of_links(first, second):
                raise StoreError(
                    f"The file system at {root} has no working hard links ({fault}), and a commit needs them. "
                    "Keep the index on another disk, or give an object store by its URL, such as s3://bucket/name."
                )
        finally:
            self.delete([first, second])

    def exists(self, path: str) -> bool:
        try:
            os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def children(self, path: str) -> list[str]:
        return os.listdir(path)

    def find(self, path: str) -> list[Entry]:
        found = []
        for child in list(os.scandir(path)):
            # Another process may remove a file or folder after it was listed.
            with contextlib.suppress(FileNotFoundError):
                if child.is_dir(follow_symlinks=False):
                    found += self.find(child.path)
                else:
                    status = child.stat(follow_symlinks=False)
                    found.append(Entry(child.path, status.st_size, status.st_mtime))
        return found

    def delete(self, paths: list[str]) -> None:
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
        for folder in {os.path.dirname(path) for path in paths}:
            # rmdir stops at a folder that holds something. Top folders stay: other writers are using them.
            with contextlib.suppress(OSError):
                while self._root not in (folder, os.path.dirname(folder)):
                    os.rmdir(folder)
                    folder = os.path.dirname(folder)


def _fault_of_links(existing: str, new: str) -> str | None:
    try:
        os.link(existing, new)
    except OSError as error:
        if error.errno in NO_SPACE:
            raise
        return error.strerror or str(error)
    try:
        os.link(existing, new)
    except FileExistsError:
        return None
    return "a link replaces the file that has its name"


@contextlib.contextmanager
def _staged(path: str, data: memoryview) -> Iterator[str]:
    """Yields a durable temporary file beside `path`, and afterwards makes the folder durable."""
    folder = os.path.dirname(path)
    temporary = os.path.join(folder, temporary_name())
    _make_folder(folder)
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, READ_ONLY)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield temporary
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)
    _sync_folder(folder)


def _make_folder(folder: str) -> None:
    if os.path.isdir(folder):
        return
    parent = os.path.dirname(folder)
    _make_folder(parent)
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder)
    _sync_folder(parent)


def _sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
