"""Showing hits in a terminal."""

from rich.console import Console
from rich.text import Text

from lateshard.cli.output import printable
from lateshard.indexing.modes.explanation import Contribution
from lateshard.indexing.search.hit import Hit

SNIPPET_CHARACTERS = 320


def show(hits: list[Hit], offset: int) -> None:
    console = Console(highlight=False, soft_wrap=True)
    if not hits:
        console.print("No hits.")
    for place, hit in enumerate(hits, offset + 1):
        heading = Text.assemble(f"{place}. ", (f"{hit.score:.3f}", "cyan"), "  ", (printable(hit.id), "bold"))
        console.print(heading + "  " + _marked(hit, "title") if hit.title else heading)
        text = _marked(hit, "text")
        if hit.context is not None and hit.explanation is None:
            text = Text(" ".join(printable(hit.context).split()))
        elif hit.explanation is None:
            text = Text(" ".join(text.plain[: 4 * SNIPPET_CHARACTERS].split()))
            text.truncate(SNIPPET_CHARACTERS, overflow="ellipsis")
        console.print(Text("   ") + text)
        for line in [f"   {hit.place}"] * bool(hit.location) + _lines(hit.explanation or []):
            console.print(Text(printable(line), "dim"))
        console.print()


def _marked(hit: Hit, field: str) -> Text:
    text, shift = (
        (Text(printable(hit.text)), hit.start) if field == "text" else (Text(printable(hit.title)), 0)
    )
    for part in hit.explanation or []:
        if part.field == field and part.start is not None and part.end is not None:
            text.stylize(
                "underline" if part.expansion else "bold black on yellow",
                part.start - shift,
                part.end - shift,
            )
    return text


def _lines(parts: list[Contribution]) -> list[str]:
    """A query has many mask tokens, and those that match one token share a line."""
    lines: dict[tuple, list[Contribution]] = {}
    for place, part in enumerate(parts):
        lines.setdefault((part.mode, part.term, part.field, part.start, part.expansion or -place), []).append(
            part
        )
    return [_line(same[0], len(same), sum(part.score for part in same)) for same in lines.values()]


def _line(part: Contribution, count: int, score: float) -> str:
    term = part.term + (f" x{count}" if count > 1 else "")
    match = f" -> {part.match}" if part.match else ""
    span = f" ({part.field} {part.start}:{part.end})" if part.field else ""
    return f"   {score:8.3f}  {part.mode:<6}  {term}{match}{span}{', expansion' if part.expansion else ''}"
