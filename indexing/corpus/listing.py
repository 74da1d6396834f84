"""Which files a source stands for: a file, a folder or a glob."""

import logging
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from lateshard.indexing.corpus.files import (
    DECOMPRESSORS,
    FORMATS,
    SourceFile,
    locate,
    reading,
    without_secrets,
)
from lateshard.indexing.corpus.reader import holds_documents
from lateshard.indexing.errors import InputError
from lateshard.indexing.settings import SourceOptions

logger = logging.getLogger("lateshard.corpus")

_WILDCARD = re.compile(r"[*?\[]")
_TEST_SET = re.compile(r"(.*?/)??(corpus|collection|queries|qrels)(?![a-z])")
_ABOUT = re.compile(r"(readme|licen[cs]e|notice|citation)\b", re.IGNORECASE)
_KNOWN = f"Use .{', .'.join(FORMATS)}, plain or with .{', .'.join(DECOMPRESSORS)}"


def list_source(
    source: str | os.PathLike[str], options: SourceOptions, exclude: str | None = None
) -> list[SourceFile]:
    """The source's files, sorted by name. Nothing under the folder `exclude` is among them."""
    url = os.fspath(source)
    if not url.strip():
        raise InputError("A source is empty; give a file, a folder, a glob or a URL")
    shown = without_secrets(url)
    with reading(url):
        tree = _Tree(url, exclude)
        info = tree.info()
        if info is None:
            found, is_folder = tree.matches(), False
        elif info["type"] == "directory":
            found, is_folder = list(tree.walk(tree.path, tree.path)), True
        else:
            file = tree.file(tree.path, tree.path.rpartition("/")[0], info.get("size"))
            if file.format is None:
                raise InputError(f"The name of {shown} does not say its format. {_KNOWN}")
            return [file]

    found = sorted(set(found), key=lambda file: file.name)
    files = [file for file in found if file.format]
    if is_folder:
        files = _documents_of_folder(files, options)
    if not files:
        raise InputError(f"{shown} {'holds' if is_folder else 'matches'} no source file. {_KNOWN}")
    kept = set(files)
    # Spark's markers, such as _SUCCESS, are not worth a word.
    if left := [file.name for file in found if file not in kept and (file.format or file.name[0] != "_")]:
        names = ", ".join(left[:10]) + (", ..." if len(left) > 10 else "")
        logger.warning("%s: left out %d files that are not documents: %s", shown, len(left), names)
    return files


def _documents_of_folder(files: list[SourceFile], options: SourceOptions) -> list[SourceFile]:
    """Leave out what only accompanies the documents: queries, judgments, settings and a data set's README."""
    files = _without_test_sets(files)
    if len({file.format for file in files}) == 1:
        return files

    tables = [file for file in files if file.format != "text"]
    data = [file for file in tables if file.format in ("jsonl", "parquet") or holds_documents(file, options)]
    texts = [file for file in files if file.format == "text"]
    if not all(_ABOUT.match(file.name) for file in texts):
        return sorted(data + texts, key=lambda file: file.name)
    # With only a README left, the tables were meant after all, and reading them says what they lack.
    return data or tables


def _without_test_sets(files: list[SourceFile]) -> list[SourceFile]:
    """Where queries or judgments lie beside a corpus, as BEIR's and MS MARCO's do, keep only the corpus."""
    roles = {
        file: (match[1] or "", match[2].replace("collection", "corpus"))
        for file in files
        if (match := _TEST_SET.match(file.name)) and (file.format != "text" or match[2] == "qrels")
    }
    found = set(roles.values())
    for folder in {folder for folder, _ in found}:
        here = {role for each, role in found if each == folder}
        if len(here) > 1:
            # With no file called corpus, the documents are whatever else is there.
            kept = (folder, "corpus") if "corpus" in here else None
            files = [file for file in files if not file.name.startswith(folder) or roles.get(file) == kept]
    return files


class _Tree:
    """The files under one path or pattern, on any file system."""

    def __init__(self, url: str, exclude: str | None) -> None:
        self._filesystem: AbstractFileSystem
        self._filesystem, self.path = locate(url)
        self._is_local = isinstance(self._filesystem, LocalFileSystem)
        self._is_http = url.startswith(("http://", "https://"))
        # In `zip://*.jsonl::archive.zip`, every file's URL needs the archive's.
        self._archive = "".join(url.partition("::")[1:]) if "://" in url and not self._is_http else ""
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

    def file(self, path: str, root: str, size: int | None) -> SourceFile:
        if self._is_http:
            return SourceFile(path, path.partition("?")[0].rpartition("/")[2], size or 0)
        url = path if self._is_local else self._filesystem.unstrip_protocol(path) + self._archive
        return SourceFile(url, path[len(root) :].lstrip("/"), size or 0)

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
                files.append(self.file(path, root, info["size"]))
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
                    yield self._local_file(entry.path, root)

    def walk(self, folder: str, root: str) -> Iterator[SourceFile]:
        if self._is_excluded(folder):
            return
        if not self._is_local:
            for path, info in self._filesystem.find(folder, detail=True).items():
                if not (path.endswith("/") or _is_hidden(path[len(folder) :]) or self._is_excluded(path)):
                    yield self.file(path, root, info["size"])
            return
        for entry in _entries(folder):
            if entry.is_dir(follow_symlinks=False):
                yield from self.walk(entry.path, root)
            else:
                yield self._local_file(entry.path, root)

    def _local_file(self, path: str, root: str) -> SourceFile:
        file = self.file(path, root, 0)
        return self.file(path, root, os.path.getsize(path)) if file.format else file

    def _is_excluded(self, path: str) -> bool:
        return self._excluded is not None and (self._real(path) + "/").startswith(self._excluded)

    def _real(self, path: str) -> str:
        return os.path.realpath(path) if self._is_local else path


def _entries(folder: str, hidden: bool = False) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return [entry for entry in entries if hidden or not entry.name.startswith(".")]


def _is_hidden(name: str) -> bool:
    return "/." in f"/{name}"
