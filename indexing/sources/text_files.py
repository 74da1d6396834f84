"""A text or Markdown file as one document."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.sources.document import MAX_DOCUMENT_BYTES
from lateshard.indexing.sources.files import Row, SourceFile, open_text, utf8
from lateshard.indexing.sources.spellings import typed

_HEAD = 1 << 16
"""Front matter and the title are looked for in this many characters."""
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?\n)??(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_HEADING = re.compile(r" {0,3}#{1,6}[ \t]+(\S.*)")
_UNDERLINE = re.compile(r" {0,3}(={2,}|-{2,})")
_FENCE = re.compile(r" {0,3}(```|~~~)")


def text_rows(file: SourceFile, encoding: str | None) -> Iterator[Row]:
    """One row. Its text is the whole file, so that a hit's offsets point into it."""
    with open_text(file, encoding) as stream:
        text = stream.read(MAX_DOCUMENT_BYTES + 2).removeprefix("\ufeff")
    if fault := re.search("[\0\ud800-\udfff]", text):
        line = 1 + text.count("\n", 0, fault.start())
        try:
            utf8(fault[0], encoding)
        except InputError as error:
            yield line, error
        else:
            yield (
                line,
                InputError("a zero byte, so this is binary or UTF-16; pass --encoding utf-16-le if so"),
            )
        return

    title, metadata = ("", {}) if file.suffix in ("txt", "text") else _describe(text)
    yield "", {"id": file.name, "text": text, "title": title, "metadata": metadata}


def _describe(markdown: str) -> tuple[str, dict[str, Any]]:
    head = re.sub("\r\n?", "\n", markdown[:_HEAD])
    block = _FRONT_MATTER.match(head)
    fields = _front_matter(block[1] or "") if block else {}
    title_name = next((name for name in fields if name.lower() == "title"), "")
    title = fields.pop(title_name) if title_name and isinstance(fields[title_name], str) else ""
    metadata = {name: _typed(value) for name, value in fields.items() if value != ""}
    return title or _first_heading(head[block.end() :] if block else head), metadata


def _front_matter(block: str) -> dict[str, Any]:
    """Empty unless the block is a YAML mapping. It stays in the text either way, so nothing is lost."""
    try:
        # A few aliases can stand for gigabytes of metadata.
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(block, yaml.BaseLoader)):
            return {}
        # This loader gives only text. YAML's own rules would turn `007` into 7, and `no` into false.
        fields = yaml.load(block, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _typed(item) for name, item in value.items()}
    return [_typed(item) for item in value] if isinstance(value, list) else typed(value)


def _first_heading(markdown: str) -> str:
    fence = previous = ""
    for line in map(str.rstrip, markdown.split("\n")):
        if (mark := _FENCE.match(line)) and fence in ("", mark[1]):
            fence, line = "" if fence else mark[1], ""
        if fence:
            line = ""
        elif heading := _HEADING.match(line):
            unclosed = heading[1].rstrip("#")
            return unclosed.rstrip() if unclosed.endswith((" ", "\t")) else heading[1]
        elif previous and _UNDERLINE.fullmatch(line):
            return previous
        previous = line.strip()
    return ""
