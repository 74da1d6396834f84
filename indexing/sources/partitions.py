"""The fields that Spark and Arrow keep in folder names, such as `year=2024/`."""

from typing import Any
from urllib.parse import unquote

from lateshard.indexing.sources.fields import fold
from lateshard.indexing.sources.files import SourceFile
from lateshard.indexing.sources.typed_values import typed


def partition_of(file: SourceFile) -> dict[str, Any]:
    folders = (folder.partition("=") for folder in file.name.split("/")[:-1])
    return {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else typed(unquote(value))
        for name, equals, value in folders
        if equals
    }


def with_partition(metadata: dict[str, Any], file: SourceFile) -> dict[str, Any]:
    """A document's own field wins."""
    if "=" not in file.name:
        return metadata
    own = {fold(name) for name in metadata if isinstance(name, str)}
    partition = partition_of(file).items()
    return metadata | {
        name: value for name, value in partition if value is not None and fold(name) not in own
    }
