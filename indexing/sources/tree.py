"""The files under one path or pattern, on any file system."""

import os
import posixpath
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from lateshard.indexing.sources.files import SourceFile, locate

_WILDCARD = re.compile(r"[*?\[]")
_VERSIONS = ("ETag", "etag", "md5Hash", "CRC", "LastModified", "last_modified", "mtime", "modify")
"""What stores call the facts that change with a file's bytes."""
_HIDDEN = (".", "~$")
"""Office marks an open file with a small one whose name starts so."""


class Tree:
    def __init__(self, url: str, exclude: str | None) -> None:
        self._filesystem: AbstractFileSystem
        self._filesystem, self.path = locate(url)
        self._is_local = isinstance(self._filesystem, LocalFileSystem)
        self._is_http = url.startswith(("http://", "https://"))
        self._url = url
        self._excluded = None
        if exclude is not None:
            filesystem, path = locate(exclude)
            if type(filesystem) is type(self._filesystem):
                self._excluded = self._real(path).rstrip("/") + "/"

    def info(self) -> dict[str, Any] | None:
        """None for a pattern. A path that exists is taken as it is, even with brackets in its name."""
        try:
            return self._filesystem.info(self._real(self.path))
        except FileNotFoundError:
            if self._is_http or not _WILDCARD.search(self.path):
                raise
            return None

    def file(self, path: str, root: str, info: dict[str, Any]) -> SourceFile:
        size, is_found = info.get("size") or 0, path != self.path
        facts = [str(info[name]) for name in _VERSIONS if info.get(name)]
        stamp = " ".join([str(size), *facts]) if facts else ""
        if self._is_http:
            return SourceFile(path, path.partition("?")[0].rpartition("/")[2], size, stamp, is_found)
        name = path[len(root) :].lstrip("/")
        if not self._is_local:
            return SourceFile(self._url_below(root, name), name, size, stamp, is_found)
        return _with_status(SourceFile(path, name, is_found=is_found))

    def _url_below(self, root: str, name: str) -> str:
        """Made from the source's own URL. A listed path lacks its host or account, and any archive round it."""
        first, *chain = self._url.partition("::")
        scheme, _, place = first.partition("://")
        folder = place.rstrip("/").removesuffix(self.path[len(root) :].strip("/")) if place else root
        return f"{scheme}://{posixpath.join(folder, name)}{''.join(chain)}"

    def matches(self) -> list[SourceFile]:
        """Names start below the pattern's fixed folders. A folder that matches is read whole."""
        root = _WILDCARD.split(self.path)[0].rpartition("/")[0]
        pattern = self.path[len(root) :]
        if self._is_local:
            return list(self._local_matches(root or "/", pattern.strip("/").split("/"), root))
        files = []
        for path, info in self._filesystem.glob(self.path, detail=True).items():
            if (_is_hidden(path[len(root) :]) and not _is_hidden(pattern)) or self._is_excluded(path):
                continue
            if info["type"] != "directory":
                files.append(self.file(path, root, info))
            elif not pattern.endswith("**"):
                files.extend(self.walk(path, root))
        return files

    def _local_matches(self, folder: str, pattern: list[str], root: str) -> Iterator[SourceFile]:
        """Library globs pass over a folder that they may not read, and a sync would delete its documents."""
        if not pattern or pattern == ["**"]:
            yield from self.walk(folder, root)
            return
        if self._is_excluded(folder):
            return
        first, *rest = pattern
        if first == "**":
            yield from self._local_matches(folder, rest, root)
        for entry in _entries(folder, hidden=first.startswith(".")):
            if first == "**":
                if entry.is_dir(follow_symlinks=False):
                    yield from self._local_matches(entry.path, pattern, root)
            elif fnmatchcase(entry.name, first):
                if entry.is_dir():
                    yield from self._local_matches(entry.path, rest, root)
                elif not rest:
                    yield self.file(entry.path, root, {})

    def walk(self, folder: str, root: str) -> Iterator[SourceFile]:
        if self._is_excluded(folder):
            return
        if not self._is_local:
            for path, info in self._filesystem.find(folder, detail=True).items():
                if not (path.endswith("/") or _is_hidden(path[len(folder) :]) or self._is_excluded(path)):
                    yield self.file(path, root, info)
            return
        for entry in _entries(folder):
            if entry.is_dir(follow_symlinks=False):
                yield from self.walk(entry.path, root)
            else:
                yield self.file(entry.path, root, {})

    def _is_excluded(self, path: str) -> bool:
        return self._excluded is not None and (self._real(path) + "/").startswith(self._excluded)

    def _real(self, path: str) -> str:
        return os.path.realpath(path) if self._is_local else path


def _entries(folder: str, hidden: bool = False) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return [entry for entry in entries if hidden or not entry.name.startswith(_HIDDEN)]


def _is_hidden(name: str) -> bool:
    return any(part.startswith(_HIDDEN) for part in name.split("/"))


def _with_status(file: SourceFile) -> SourceFile:
    """A link that leads nowhere matters only if it is to be read, and reading it says so."""
    if not file.format or (file.is_optional and not os.path.exists(file.url)):
        return file
    status = os.stat(file.url)
    # Some file systems keep times in whole seconds, within which a file could change again.
    is_settled = status.st_ctime_ns % 10**9 or time.time() - status.st_ctime > 2
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" if is_settled else ""
    return replace(file, size=status.st_size, stamp=stamp)
