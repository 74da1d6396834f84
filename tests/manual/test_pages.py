"""What can be checked in the manual without running anything: its length, its links and the names that it uses."""

import ast
import json
import re
import shlex
import subprocess

import pytest
import typer

import lateshard
from lateshard.cli.main import app
from tests.manual.pages import PAGES, ROOT, Block, blocks_of, prose_of, text_of

MOST_WORDS = 22_500
MOST_NOT_RUN = 8
OTHER_PROGRAMS_FLAGS = {"--help", "--build-arg"}

_GROUP = typer.main.get_command(app)
# A command gets its flags only when it is resolved.
COMMANDS = {name: _GROUP.resolve_command(typer.Context(_GROUP), [name])[1] for name in _GROUP.commands}
BLOCKS = [block for page in PAGES for block in blocks_of(page)]

each_page = pytest.mark.parametrize("page", PAGES)


def flags_of(*commands):
    options = [option for command in commands for option in command.params]
    return {
        flag for option in options for flag in option.opts + option.secondary_opts if flag.startswith("-")
    }


def quoted_in(page):
    return re.findall(r"`([^`]+)`", prose_of(page))


def links_in(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_manual_stays_short():
    assert sum(len(text_of(page).split()) for page in PAGES) <= MOST_WORDS


def test_the_readme_lists_every_page():
    assert set(PAGES) - {path for path, _ in links_in("README.md")} == {"README.md"}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in links_in(page):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.is_file(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


@each_page
def test_the_files_that_a_page_names_exist(page):
    in_repository = r"(?<![\w/-])(?:benchmarks|docs|flows|indexing|infra|serving|workers)/[\w./]*\.\w+"
    paths = re.findall(
        in_repository, " ".join([*quoted_in(page), *(block.code for block in blocks_of(page))])
    )
    modules = [f"benchmarks/{name}.py" for name in re.findall(r"-m benchmarks\.(\w+)", text_of(page))]
    missing = [
        path for path in paths + modules if not any((ROOT / top / path).exists() for top in ("", "tests"))
    ]
    assert missing == []


def test_the_pages_that_the_code_names_exist():
    folders = (
        "benchmarks",
        "flows",
        "indexing",
        "infra",
        "lateshard/api",
        "lateshard/cli",
        "serving",
        "workers",
    )
    files = [
        path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".yaml")
    ]
    for path in [ROOT / "lateshard/__init__.py", *files]:
        assert set(re.findall(r"\bdocs/[\w/-]+\.md", path.read_text(encoding="utf-8"))) <= set(PAGES), path


def test_the_tests_that_hold_the_promises_exist():
    named = [each for each in quoted_in("docs/promises.md") if re.match(r"\w+/\w|test_", each)]
    assert named
    for each in named:
        path, _, test = (
            ("writing/test_races.py", "", each) if each.startswith("test_") else each.partition("::")
        )
        assert (ROOT / "tests" / path).exists(), each
        assert not test or f"def {test}(" in (ROOT / "tests" / path).read_text(encoding="utf-8"), each


@each_page
def test_the_flags_that_a_page_names_exist(page):
    ours = [each for each in quoted_in(page) if not each.startswith("python ")]
    named = set(re.findall(r"(?<!\S)--[a-z][\w-]*", " ".join(ours)))
    assert named - OTHER_PROGRAMS_FLAGS <= flags_of(*COMMANDS.values())


def test_every_command_flag_and_public_name_is_documented():
    words = set(re.findall(r"[\w-]+", " ".join(map(text_of, PAGES))))
    # A search's flags are listed as its options, with no hyphens.
    options = {f"--{name}" for name in quoted_in("docs/reference/search.md")}
    assert flags_of(*COMMANDS.values()) - words - options == set()
    assert set(COMMANDS) <= set(re.findall(r"\w+", " ".join(quoted_in("docs/reference/cli.md"))))
    assert set(lateshard.__all__) <= set(re.findall(r"\w+", " ".join(quoted_in("docs/reference/python.md"))))


def test_few_examples_are_not_run():
    assert sum(block.is_example and not block.runs for block in BLOCKS) <= MOST_NOT_RUN


@each_page
def test_every_fence_is_found(page):
    assert "```" not in prose_of(page)


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.place)
def test_a_block_parses(block):
    assert not block.mark or block.repeats or not block.runs, f"Unknown mark: {block.mark}"
    # Text that follows no example would be output that nothing checks.
    {"sh": parse_shell, "python": ast.parse, "json": json.loads}[block.language](block.code)


def parse_shell(code):
    subprocess.run(["bash", "-n"], input=code, text=True, check=True)
    lines = code.replace("\\\n", " ")
    for name, arguments in re.findall(r"(?:^|\s)lateshard +([a-z]+) (.*?)(?: > \S+)?$", lines, re.M):
        COMMANDS[name].make_context(name, shlex.split(arguments, comments=True))
    for target in re.findall(r"\bmake ([\w-]+)", lines):
        assert f"\n{target}:" in text_of("Makefile")


def test_a_wrong_flag_does_not_parse():
    with pytest.raises(Exception, match="--wokers"):
        parse_shell("kubectl exec pod -- \\\n  lateshard build index corpus --wokers 2\n")


def test_output_must_match_whole_except_for_its_dots():
    block = Block("here", "sh", "", output="Version 1: ... added\n")
    assert block.matches("Version 1: 3 added \n")
    assert not block.matches("Version 2: 3 added\n")
    assert not block.matches("Version 1: 3 added\nand more\n")
