"""Which files a source stands for: a file, a folder or a glob."""

import logging
import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.settings import SourceOptions
from lateshard.indexing.sources.files import (
    DECOMPRESSORS,
    FORMATS,
    SourceFile,
    locate,
    reading,
    without_secrets,
)
from lateshard.indexing.sources.reader import holds_documents

logger = logging.getLogger("lateshard.corpus")

_WILDCARD = re.compile(r"[*?\[]")
_TEST_SET = re.compile(r"(.*?/)??(corpus|collection|queries|qrels|triples)(?![a-z])")
_ABOUT = re.compile(r"(readme|licen[cs]e|notice|citation)\b", re.IGNORECASE)
_KNOWN = f"Use .{', .'.join(FORMATS)}, plain or with .{', .'.join(DECOMPRESSORS)}"


@dataclass(frozen=True)
class Listing:
    source: str
    """Without its secrets."""
    is_folder: bool
    found: list[SourceFile]
    """Sorted by name."""
    documents: set[SourceFile]

    def files(self, is_spared: Callable[[SourceFile], bool]) -> list[SourceFile]:
        """The documents, and the side files that are spared. A warning names the rest."""
        files = [file for file in self.found if file in self.documents or is_spared(file)]
        if not files:
            verb = "holds" if self.is_folder else "matches"
            raise InputError(f"{self.source} {verb} no source file. {_KNOWN}")
        kept = set(files)
        # Spark's markers, such as _SUCCESS, are not worth a word.
        left = [file.name for file in self.found if file not in kept and (file.format or file.name[0] != "_")]
        if left:
            names = ", ".join(left[:10]) + (", ..." if len(left) > 10 else "")
            logger.warning("%s: left out %d files that are not documents: %s", self.source, len(left), names)
        return files


def list_source(
    source: str | os.PathLike[str], options: SourceOptions, exclude: str | None = None
) -> Listing:
    """Nothing under the folder `exclude` is found."""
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
            found, is_folder = [tree.file(tree.path, tree.path.rpartition("/")[0], info.get("size"))], False
            if found[0].format is None:
                raise InputError(f"The name of {shown} does not say its format. {_KNOWN}")

    found = sorted(set(found), key=lambda file: file.name)
    files = [file for file in found if file.format]
    return Listing(shown, is_folder, found, set(_documents_of_folder(files, options) if is_folder else files))


def side_name(file: SourceFile) -> str | None:
    """For a file that others beside it could make seem no document: the part of its name that says so."""
    if file.format == "text" and _ABOUT.match(file.name):
        return file.name
    role = _role(file)
    return "".join(role) if role and role[1] != "corpus" else None


def _documents_of_folder(files: list[SourceFile], options: SourceOptions) -> list[SourceFile]:
    """Leave out what only accompanies the documents: queries, judgments, settings and a data set's README."""
    test_sets = _test_sets(files)
    files = [file for file in files if file not in test_sets]
    if len({file.format for file in files}) == 1 and (not test_sets or files[0].format == "text"):
        return files

    def is_data(file: SourceFile) -> bool:
        is_presumed = file.format == "parquet" or (file.format == "jsonl" and (_role(file) or not test_sets))
        return bool(is_presumed) or holds_documents(file, options)

    tables = [file for file in files if file.format != "text"]
    data = [file for file in tables if is_data(file)]
    texts = [file for file in files if file.format == "text"]
    if not all(_ABOUT.match(file.name) for file in texts):
        return data + texts
    # With only a README left, the tables were meant after all, and reading them says what they lack.
    return data or tables


def _role(file: SourceFile) -> tuple[str, str] | None:
    """The folder of the test set that a file may belong to, and its part in it."""
    match = _TEST_SET.match(file.name)
    if not match or not file.format or (file.format == "text" and match[2] != "qrels"):
        return None
    return match[1] or "", match[2].replace("collection", "corpus")


def _test_sets(files: list[SourceFile]) -> set[SourceFile]:
    """Queries and judgments that lie beside a corpus or each other, as BEIR's and MS MARCO's do."""
    roles = {file: role for file in files if (role := _role(file))}
    kinds_in = Counter(folder for folder, _ in set(roles.values()))
    return {file for file, (folder, role) in roles.items() if role != "corpus" and kinds_in[folder] > 1}


class _Tree:
    """The files under one path or pattern, on any file system."""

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

    def file(self, path: str, root: str, size: int | None) -> SourceFile:
        if self._is_http:
            return SourceFile(path, path.partition("?")[0].rpartition("/")[2], size or 0)
        name = path[len(root) :].lstrip("/")
        return SourceFile(path if self._is_local else self._url_below(root, name), name, size or 0)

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
