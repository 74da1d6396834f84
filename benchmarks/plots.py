"""What the benchmarks that draw a plot share."""

import argparse
from pathlib import Path
from typing import Any


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="a folder of collections in the BEIR layout, gzipped")
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    return parser


def save(figure: Any, path: Path) -> None:
    """The same figure gives the same file."""
    from matplotlib import rc_context

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "lateshard"}):
        figure.savefig(path, metadata={"Date": None})
