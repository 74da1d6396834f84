"""What Word, PowerPoint and Excel files have in common: each is a zip archive of XML."""

import zipfile
from io import BytesIO

from lateshard.indexing.core.errors import InputError

MAX_UNPACKED_BYTES = 512 << 20
MAX_XML_BYTES = 128 << 20
"""For a document, whose XML takes about ten times its size in memory."""
_COMPOUND_FILE = bytes.fromhex("d0cf11e0")


def checked_archive(data: bytes, most_xml: int = MAX_XML_BYTES) -> BytesIO:
    """A zip archive states its sizes, and the library reads no further than they say."""
    if data.startswith(_COMPOUND_FILE):
        raise InputError("it is encrypted, or in Office's old format; save a copy with no password")
    parts = zipfile.ZipFile(BytesIO(data)).infolist()
    xml = [part for part in parts if part.filename.endswith(".xml")]
    for some, limit in ((parts, MAX_UNPACKED_BYTES), (xml, most_xml)):
        if sum(part.file_size for part in some) > limit:
            raise InputError(f"it unpacks to over the limit of {limit >> 20} MiB; split it")
    return BytesIO(data)
