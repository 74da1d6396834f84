"""One spelling for the widths, cases, marks and typographic variants of a word."""

import unicodedata

import regex

_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}--\u200b]", regex.V1)
_MARK = r"[\p{M}\p{Grapheme_Extend}]"
_PILED_MARKS = regex.compile(rf"({_MARK}{{30}}){_MARK}+")  # Normalising a pile takes quadratic time.
GRAPHEME = regex.compile(rf"(?s).(?:{_MARK}|[\p{{Default_Ignorable_Code_Point}}\u1160-\u11ff])*+")

_PUNCTUATION = {"-": "‐‒–−", "'": "‘’‚‛ʼ′", '"': "“”„‟"}
_TYPOGRAPHIC = {variant: plain for plain, variants in _PUNCTUATION.items() for variant in variants}
_VARIANT = regex.compile(f"[{''.join(_TYPOGRAPHIC)}]")

_ACCENT = regex.compile(
    r"(?<=[[\p{Latin}\p{Greek}]&&\p{L}])[\u0300-\u036f]++"
    r"|(?<=[\p{Cyrillic}&&\p{L}])[\u0300\u0301]++|(?<=е)\u0308[\u0300\u0301]*+"
    r"|(?<=[\p{Hebrew}&&\p{L}])[\p{Hebrew}&&\p{M}]++|(?<=[\p{Arabic}&&\p{L}])[\u0640\u064b-\u065f\u0670]++",
    regex.V1,
)
"""The marks that people leave out. Others make another letter, as in `й`, `ガ` and the scripts of India."""
_LETTERS = str.maketrans("øłđðħıŧیک٠١٢٣٤٥٦٧٨٩۰۱۲۳۴۵۶۷۸۹", "olddhitيك" + "0123456789" * 2)
_LIGATURES = str.maketrans({"æ": "ae", "œ": "oe", "þ": "th"})
_MAY_BE_MARKED = regex.compile(r"[\u00c0-\u06ff\u1e00-\u1fff]")


def normalized(text: str) -> str:
    """`ＥＲＲ‐4012` becomes `ERR-4012`."""
    if text.isascii():
        return text
    visible = _PILED_MARKS.sub(r"\1", _INVISIBLE.sub("", text))
    return _VARIANT.sub(lambda match: _TYPOGRAPHIC[match[0]], unicodedata.normalize("NFKC", visible))


def caseless(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text.casefold())


def unmarked(text: str) -> str:
    """For `caseless` text: `café` becomes `cafe`, and `łódź` becomes `lodz`."""
    if text.isascii() or not _MAY_BE_MARKED.search(text):
        return text
    return unicodedata.normalize(
        "NFC", _ACCENT.sub("", unicodedata.normalize("NFD", text)).translate(_LETTERS).translate(_LIGATURES)
    )


def fold(text: str) -> str:
    return unmarked(caseless(normalized(text)))
