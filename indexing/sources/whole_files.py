"""Reading the files that are each one document."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.settings import SourceOptions
from lateshard.indexing.formats.outline import pack_outline
from lateshard.indexing.formats.syntaxes import outline_of_code
from lateshard.indexing.sources.document import EncodedRow, encode_row, held_row
from lateshard.indexing.sources.extraction import Extraction, extract, fingerprint
from lateshard.indexing.sources.fields import DocumentFields
from lateshard.indexing.sources.files import SourceFile, UnreachableFile, read_bytes, require_small
from lateshard.indexing.sources.partitions import with_partition
from lateshard.indexing.sources.reader import BadRow, Extent, LeftOut
from lateshard.indexing.sources.text_files import text_row


@dataclass
class WholeFiles:
    options: SourceOptions
    fields: DocumentFields
    left_out: LeftOut
    held: Mapping[str, Extraction] = field(default_factory=dict)
    extractions: list[Extraction] = field(default_factory=list)
    extracted: int = 0
    """How many of those were made now."""

    def read(self, file: SourceFile) -> EncodedRow | None:
        """A folder may hold anything, so one of its files in an optional format stops no job."""
        place: int | str = ""
        try:
            if file.is_optional:
                require_small(file, file.size)
            if file.is_extracted:
                return self._extracted(file)
            place, row = text_row(file, self.options.encoding)
            if isinstance(row, InputError):
                raise row
            metadata = self.fields.declared(with_partition(row["metadata"], file))
            outline = pack_outline(outline_of_code(row["text"])) if file.format == "code" else b""
            return self.left_out.unless_blank(file.name, row["text"], row["title"], metadata, None, outline)
        except UnreachableFile:
            raise
        except InputError as error:
            if not (file.is_found and file.is_optional):
                self.left_out.add_bad(BadRow(Extent(file, 0), place, str(error)), self.options)
                return None
            held = self.held.get(file.name)
            outcome = "The index keeps its earlier text" if held else "It is left out"
            self.left_out.unread += not held
            self.left_out.note(f"{file.at(place)}: {error}. {outcome}.")
            return held_row(file.name, held.digest) if held else None

    def _extracted(self, file: SourceFile) -> EncodedRow | None:
        held, stamp = self.held.get(file.name), fingerprint(file.stamp.encode(), self.options)
        data = b"" if held and stamp and held.stamp == stamp else read_bytes(file)
        content = fingerprint(data, self.options)
        if held and held.content and (held.content == content or (stamp and held.stamp == stamp)):
            self.extractions.append(held._replace(stamp=stamp))
            return held_row(file.name, held.digest)

        title, text, outline, caveat = extract(file, data, self.options.encoding)
        if not text:
            self.left_out.unread += 1
            self.left_out.note(f"{file.at('')}: it has no text. It is left out.")
            return None
        if caveat:
            self.left_out.note(f"{file.at('')}: {caveat}.")
        metadata = self.fields.declared(with_partition({}, file))
        row = encode_row(file.name, text, title, metadata, outline=pack_outline(outline))
        self.extracted += 1
        self.extractions.append(Extraction(row[0], row[2], stamp, content))
        return row
