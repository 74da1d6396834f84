"""Messages name a setting by its flag. Except in a command's process, they show it as Python's keyword."""

import re

SWITCHES = ("exact", "force", "prune", "row-ids", "skip-bad-rows", "splade", "trust-remote-code")
OTHERS = (
    *(
        "bits",
        "chunk-tokens",
        "encoding",
        "field",
        "formats",
        "group-by",
        "id-field",
        "margin",
        "max-deleted",
    ),
    *(
        "mode",
        "model",
        "overlap",
        "qrels",
        "queries",
        "ray-address",
        "splade-model",
        "text-field",
        "title-field",
    ),
)
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
"""A user's text, which stays as it is."""
_FLAG = re.compile(
    rf"{_QUOTED}|"
    rf"`--(?P<set>{'|'.join(OTHERS)}) (?P<value>[^`]*)`|(?<![^\s(])--(?P<name>{'|'.join(SWITCHES + OTHERS)})(?![\w-])"
)

_keeps_flags = False


def keep_flags() -> None:
    """For a command, and for a worker, whose messages are spelled by the process that shows them."""
    global _keeps_flags
    _keeps_flags = True


def spelled(message: str) -> str:
    """A flag that is shown with a value stands in backticks."""
    return message if _keeps_flags else _FLAG.sub(_as_keyword, message)


def _as_keyword(flag: re.Match[str]) -> str:
    if flag.lastgroup is None:
        return flag[0]
    keyword = (flag["set"] or flag["name"]).replace("-", "_")
    if flag["set"]:
        return f"{keyword}={flag['value']!r}"
    return f"{keyword}=True" if flag["name"] in SWITCHES else f"`{keyword}`"
