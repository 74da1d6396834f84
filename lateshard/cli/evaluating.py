"""The commands that measure quality and speed, and tune hybrid search."""

from typing import Annotated

from typer import Context, Option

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
        "weights": flags.WEIGHTS,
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


@flags.taking(Flags(EVALUATING.model, only=("encoding",)), flags.DRY_RUN, flags.TRUST)
def tune(
    context: Context,
    index: flags.Index,
    queries: Annotated[str, Option(metavar="FILE", help="As for `eval`.")],
    qrels: Annotated[str, Option(metavar="FILE", help="Their judgments.")],
    as_json: flags.Json = False,
) -> None:
    """Fit the weights of hybrid search, and store them in the index if they win under cross-validation."""
    from lateshard.api import evaluating

    report = evaluating.tune(index, **flags.given(context))
    if as_json:
        return print_json(report.model_dump())
    low, high = report.interval
    say(f"Best weights: {','.join(f'{mode}={weight:.2g}' for mode, weight in report.weights.items())}")
    say(
        f"nDCG@10 on {report.queries:,} queries: {report.ndcg_before:.3f} now, and {report.ndcg_after:.3f} "
        f"cross-validated ({low:+.3f} to {high:+.3f})."
    )
    verdict = "That is a real gain" if report.wins else "That is no clear gain"
    return say(
        f"{verdict}. {f'Version {report.version} has the weights.' if report.stored else 'Nothing was stored.'}"
    )


def _print_table(rows: list[dict[str, str]]) -> None:
    from rich.cells import cell_len

    lines = [list(rows[0]), *([printable(cell) for cell in row.values()] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        say("  ".join(padded).rstrip())
    say()


COMMANDS = [eval, tune]
