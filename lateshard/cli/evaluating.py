"""The command that measures quality and speed."""

from typing import Annotated

from typer import Context, Option

from lateshard.cli import flags
from lateshard.cli.output import print_json, printable, say


def eval(
    context: Context,
    index: flags.Index,
    queries: Annotated[str, Option(metavar="FILE", help="A table of ids and texts, or TREC topics.")],
    qrels: Annotated[
        str | None,
        Option(metavar="FILE", help="BEIR or TREC judgments. Without them, compare with exact search."),
    ] = None,
    modes: Annotated[
        list[str] | None,
        Option("--mode", metavar="M", help="maxsim, splade, bm25 or hybrid. Repeatable. By default, all."),
    ] = None,
    baselines: Annotated[
        list[str] | None,
        Option("--baseline", metavar="NAME", help="dense:MODEL or cross-encoder:MODEL. Repeatable."),
    ] = None,
    group_by: Annotated[
        str | None, Option(metavar="FIELD", help="Also report for each value of this field of the queries.")
    ] = None,
    limit: Annotated[int | None, Option(help="Use this many queries, spread evenly over the file.")] = None,
    exact: Annotated[bool, Option("--exact", help="Measure search with no pruning.")] = False,
    report: Annotated[str | None, Option(metavar="FILE", help="Write one self-contained HTML page.")] = None,
    runs: Annotated[str | None, Option(metavar="FOLDER", help="Write a TREC run for each mode.")] = None,
    encoding: Annotated[str | None, Option(help="Both files' encoding, if not UTF-8.")] = None,
    version: flags.Version = None,
    trust_remote_code: flags.Trust = False,
    as_json: flags.Json = False,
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
