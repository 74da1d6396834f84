"""Which files a source stands for: a file, a folder or a glob."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.settings import SourceOptions
from lateshard.indexing.core.spelling import spelled
from lateshard.indexing.sources.files import DECOMPRESSORS, FORMATS, SourceFile, reading, without_secrets
from lateshard.indexing.sources.reader import holds_documents
from lateshard.indexing.sources.tree import Tree

logger = logging.getLogger("lateshard.corpus")

_LIBRARIES = re.compile(r"(^|/)(node_modules|site-packages)/")
_SUFFIXES_NAMED, _FILES_NAMED = 40, 3
_TEST_SET = re.compile(r"(.*?/)??(corpus|collection|queries|qrels|triples)(?![a-z])")
_ABOUT = re.compile(r"(readme|licen[cs]e|notice|citation)\b", re.IGNORECASE)
_KNOWN = (
    f"Use .{', .'.join(suffix for suffix, format in FORMATS.items() if format != 'code')} or source code, "
    f"plain or with .{', .'.join(DECOMPRESSORS)}"
)


@dataclass(frozen=True)
class Listing:
    source: str
    """Without its secrets."""
    is_folder: bool
    found: list[SourceFile]
    """Sorted by name."""
    readable: set[SourceFile]
    """Those in the formats that the index reads."""
    documents: set[SourceFile]
    unasked: list[str]
    """If some files are in optional formats that the index does not read: the `formats` that would take them in."""

    def files(self, is_spared: Callable[[SourceFile], bool]) -> list[SourceFile]:
        """The documents, and the side files that are spared. A warning names the rest."""
        files = [
            file
            for file in self.found
            if file in self.documents or (file in self.readable and is_spared(file))
        ]
        remedy = f"To read them, add `--formats {','.join(self.unasked)}`" if self.unasked else ""
        if not files:
            verb = "holds" if self.is_folder else "matches"
            raise InputError(
                f"{self.source} {verb} no source file{' that this index reads' * bool(remedy)}. {remedy or _KNOWN}"
            )
        kept = set(files)
        # Spark's markers, such as _SUCCESS, are not worth a word.
        if left := [file for file in self.found if file not in kept and (file.format or file.name[0] != "_")]:
            others = f". This index does not read some of those formats. {remedy}" * bool(remedy)
            logger.warning(
                "%s: left out %d files: %s%s", self.source, len(left), _by_suffix(left), spelled(others)
            )
        return files


def _by_suffix(files: list[SourceFile]) -> str:
    """Formats that can be read come first, and then the most common."""
    names: dict[str, list[str]] = {}
    for file in files:
        names.setdefault(file.suffix, []).append(file.name)
    order = sorted(names, key=lambda suffix: (suffix not in FORMATS, -len(names[suffix])))
    counts = [
        f"{len(names[suffix]):,} {f'.{suffix}' if suffix else 'with no suffix'} "
        f"({', '.join(names[suffix][:_FILES_NAMED])}{', ...' * (len(names[suffix]) > _FILES_NAMED)})"
        for suffix in order[:_SUFFIXES_NAMED]
    ]
    return ", ".join(counts) + ", ..." * (len(order) > _SUFFIXES_NAMED)


def list_source(
    source: str | os.PathLike[str], options: SourceOptions, exclude: str | None = None
) -> Listing:
    """Nothing under the folder `exclude` is found."""
    url = os.fspath(source)
    if not url.strip():
        raise InputError("A source is empty; give a file, a folder, a glob or a URL")
    shown = without_secrets(url)
    with reading(url):
        tree = Tree(url, exclude)
        info = tree.info()
        if info is None:
            found, is_folder = tree.matches(), False
        elif info["type"] == "directory":
            found, is_folder = list(tree.walk(tree.path, tree.path)), True
        else:
            found, is_folder = [tree.file(tree.path, tree.path.rpartition("/")[0], info)], False
            if found[0].format is None:
                raise InputError(f"The name of {shown} does not say its format. {_KNOWN}")

    found = sorted(set(found), key=lambda file: file.name)
    # A source that ends in a format's suffix asks for that format.
    asked = {
        *(options.formats or ()),
        None if is_folder else SourceFile(url, found[0].name if info else tree.path).format,
    }
    known = [
        file for file in found if file.format and not (file.is_optional and _LIBRARIES.search(file.name))
    ]
    files = [file for file in known if not file.is_optional or file.format in asked]
    wanted = {file.format or "" for file in known if file.is_optional}
    unasked = sorted(wanted | {*(options.formats or ())} - {"none"}) if wanted - asked else []
    return Listing(
        shown,
        is_folder,
        found,
        set(files),
        set(_documents_of_folder(files, options) if is_folder else files),
        unasked,
    )


def side_name(file: SourceFile) -> str | None:
    """For a file that others beside it could make seem no document: the part of its name that says so.

    A workbook is one, since it seems none once it cannot be opened.
    """
    if file.format == "xlsx" or (file.format == "text" and _ABOUT.match(file.name)):
        return file.name
    role = _role(file)
    return "".join(role) if role and role[1] != "corpus" else None


def _documents_of_folder(files: list[SourceFile], options: SourceOptions) -> list[SourceFile]:
    """Leave out what only accompanies the documents: queries, judgments, settings and a data set's README."""
    test_sets = _test_sets(files)
    files = [file for file in files if file not in test_sets]
    formats = {"document" if file.is_document else file.format for file in files}
    if len(formats) == 1 and (not test_sets or files[0].is_document):
        return files

    def is_data(file: SourceFile) -> bool:
        is_presumed = file.format == "parquet" or (file.format == "jsonl" and (_role(file) or not test_sets))
        return bool(is_presumed) or holds_documents(file, options)

    tables = [file for file in files if not file.is_document]
    data = [file for file in tables if is_data(file)]
    documents = [file for file in files if file.is_document]
    if not all(file.format == "text" and _ABOUT.match(file.name) for file in documents):
        return data + documents
    # With only a README left, the tables were meant after all, and reading them says what they lack.
    return data or tables


def _role(file: SourceFile) -> tuple[str, str] | None:
    """The folder of the test set that a file may belong to, and its part in it."""
    match = _TEST_SET.match(file.name)
    if not match or not file.format or file.is_optional or (file.format == "text" and match[2] != "qrels"):
        return None
    return match[1] or "", match[2].replace("collection", "corpus")


def _test_sets(files: list[SourceFile]) -> set[SourceFile]:
    """Queries and judgments that lie beside a corpus or each other, as BEIR's and MS MARCO's do."""
    roles = {file: role for file in files if (role := _role(file))}
    kinds_in = Counter(folder for folder, _ in set(roles.values()))
    return {file for file, (folder, role) in roles.items() if role != "corpus" and kinds_in[folder] > 1}
