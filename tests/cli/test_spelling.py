"""A message names a flag on the command line, and a keyword in Python."""

import ast
import re
from pathlib import Path

import pytest

import lateshard
from lateshard.indexing.core import spelling
from lateshard.indexing.core.settings import BuildOptions

ROOT = Path(__file__).parent.parent.parent
ONLY_FOR_COMMANDS = {"--json", "--schedules", "--node"}


def test_python_s_errors_name_keywords(tmp_path):
    (tmp_path / "rows.csv").write_text("question,answer\na,b\n")
    with pytest.raises(lateshard.InputError, match=r"`id_field`, or number the rows with row_ids=True"):
        lateshard.build(tmp_path / "index", tmp_path / "rows.csv", text_field="answer", model=None)
    with pytest.raises(lateshard.InputError, match="Rebuild it with splade=True, or"):
        lateshard.create(tmp_path / "empty", None).search("a", mode="splade")


def test_a_value_comes_along_and_a_user_s_text_stays():
    message = "'git push --force now' and a--force --forced: add `--field day=date`."
    assert spelling.spelled(message) == "'git push --force now' and a--force --forced: add field='day=date'."
    assert BuildOptions.of(field="day=date").field_types == {"day": "date"}


def test_every_flag_that_a_message_names_has_a_spelling():
    files = [path for folder in ("indexing", "workers", "flows") for path in (ROOT / folder).rglob("*.py")]
    nodes = (node for path in files for node in ast.walk(ast.parse(path.read_text())))
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    named = {flag for text in texts for flag in re.findall(r"--[a-z][a-z-]*", text)}
    assert named - ONLY_FOR_COMMANDS <= {f"--{name}" for name in spelling.SWITCHES + spelling.OTHERS}
