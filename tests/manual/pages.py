"""The manual's pages, and the examples in them.

A fenced block of `sh` or `python` is an example, and is run. A block of `text` straight after it is what it
prints, with `...` for anything. A comment on the line before a block, which readers do not see, can say:

    <!-- not run: REASON -->               it needs what a test cannot have, so it is only parsed
    <!-- repeated until it matches -->     its output depends on a command that is still running
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(path.relative_to(ROOT).as_posix() for path in (ROOT / "docs").rglob("*.md"))]

_BLOCK = re.compile(r"^(?:<!-- (?P<mark>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```$", re.M | re.S)


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    code: str
    mark: str = ""
    output: str | None = None

    @property
    def is_example(self):
        return self.language in ("sh", "python")

    @property
    def runs(self):
        return self.is_example and not self.mark.startswith("not run: ")

    @property
    def repeats(self):
        return self.mark == "repeated until it matches"

    def matches(self, printed):
        if self.output is None:
            return True
        pattern = ".*".join(map(re.escape, _trimmed(self.output).split("...")))
        return re.fullmatch(pattern, _trimmed(printed), re.S) is not None


def _trimmed(text):
    return "\n".join(line.rstrip() for line in text.strip("\n").split("\n"))


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose_of(page):
    return _BLOCK.sub("", text_of(page))


def blocks_of(page):
    text, blocks, last_end = text_of(page), [], 0
    for found in _BLOCK.finditer(text):
        follows_example = blocks and blocks[-1].runs and not text[last_end : found.start()].strip()
        if found["language"] == "text" and follows_example:
            blocks[-1] = replace(blocks[-1], output=found["code"])
        else:
            line = text.count("\n", 0, found.start("code"))
            blocks.append(Block(f"{page}:{line}", found["language"], found["code"], found["mark"] or ""))
        last_end = found.end()
    return blocks
