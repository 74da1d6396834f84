"""The command that measures quality and speed."""

from typer import Context

from lateshard.cli import flags
from lateshard.cli.fields import Flags, Spelling
from lateshard.cli.output import print_json, printable, say

EVALUATING = Flags(
    "lateshard.indexing.evaluation.options:EvalOptions",
    without=("version",),
    spellings={
        "queries": flags.FILE,
        "qrels": flags.FILE,
        "modes": Spelling(("--mode",), "M"),
        "baselines": Spelling(("--baseline",), "NAME"),
        "group_by": Spelling(metavar="FIELD"),
        "report": flags.FILE,
        "runs": Spelling(metavar="FOLDER"),
    },
)


@flags.taking(EVALUATING)
def eval(
    context: Context, index: flags.Index, version: flags.Version = None, as_json: flags.Json = False
) -> None:
    """Measure each mode's quality, latency and size on your own queries."""
    from lateshard.api.evaluating import evaluate
    from lateshard.indexing.evaluation import table

    summary = evaluate(index, **flags.given(context))
    if as_json:
        return print_json(summary)
    for rows in (table.main_rows(summary), table.interval_rows(summary), table.group_rows(summary)):
        if rows:
            _print_table(rows)
    for line in filter(None, [table.verdict(summary), *table.notes(summary)]):
        say(line)
    return None


def _print_table(rows: list[dict[str, str]]) -> None:
    from rich.cells import cell_len

    lines = [list(rows[0]), *([printable(cell) for cell in row.values()] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        say("  ".join(padded).rstrip())
    say()


COMMANDS = [eval]
