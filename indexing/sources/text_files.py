"""A file of text, markup or code as one document."""

import re
import tomllib
from typing import Any

import yaml

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.formats.markdown import LINE_END, front_matter, markdown_title
from lateshard.indexing.formats.rst import rst_title
from lateshard.indexing.formats.syntaxes import syntax_of
from lateshard.indexing.sources.document import MAX_DOCUMENT_BYTES
from lateshard.indexing.sources.files import Row, SourceFile, open_text, utf8
from lateshard.indexing.sources.typed_values import typed

_MINIFIED = 1000
"""Code whose lines have so many characters on average was written by a program."""


def text_row(file: SourceFile, encoding: str | None) -> Row:
    """Its text is the whole file, so that a hit's offsets point into it."""
    with open_text(file, encoding) as stream:
        text = stream.read(MAX_DOCUMENT_BYTES + 2).removeprefix("\ufeff")
    if fault := re.search("[\0\ud800-\udfff]", text):
        line = 1 + text.count("\n", 0, fault.start())
        try:
            utf8(fault[0], encoding)
        except InputError as error:
            return line, error
        return line, InputError("a zero byte, so this is binary or UTF-16; pass `--encoding utf-16-le` if so")

    syntax, title = syntax_of(file.name), ""
    metadata: dict[str, Any] = {}
    if syntax == "code":
        if len(text) > _MINIFIED * (10 + text.count("\n")) and file.is_found:
            return "", InputError("it is minified or generated code; to index it, name it as a source")
        title = file.name.rpartition("/")[2] if text.strip() else ""
    elif syntax in ("markdown", "rst"):
        title, metadata = _described(text)
        title = title or (rst_title if syntax == "rst" else markdown_title)(text)
    return "", {"text": text, "title": title, "metadata": metadata}


def _described(text: str) -> tuple[str, dict[str, Any]]:
    """Front matter that is no mapping gives nothing. It stays in the text either way, so nothing is lost."""
    fence, block = match.groups("") if (match := front_matter(text)) else ("", "")
    try:
        fields = tomllib.loads(LINE_END.sub("\n", block)) if fence == "+++" else _yaml(block)
    except (ValueError, yaml.YAMLError, RecursionError):
        return "", {}
    name = next((name for name in fields if name.lower() == "title" and isinstance(fields[name], str)), None)
    title = fields.pop(name) if name else ""
    return title, {
        name: value if fence == "+++" else _typed(value) for name, value in fields.items() if value != ""
    }


def _yaml(block: str) -> dict[str, Any]:
    # A few aliases can stand for gigabytes of metadata.
    if not block or any(isinstance(token, yaml.AliasToken) for token in yaml.scan(block, yaml.BaseLoader)):
        return {}
    # This loader gives only text. YAML's own rules would turn `007` into 7, and `no` into false.
    fields = yaml.load(block, yaml.BaseLoader)
    return fields if isinstance(fields, dict) else {}


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _typed(item) for name, item in value.items()}
    return [_typed(item) for item in value] if isinstance(value, list) else typed(value)
