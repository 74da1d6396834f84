"""Ray's and Prefect's private names stay in one module each, so that an upgrade has one file to check."""

import re
from pathlib import Path

import pytest

import lateshard

PACKAGE = Path(lateshard.__file__).parent


@pytest.mark.parametrize(
    ("library", "home"), [("ray", "workers/ray_internals.py"), ("prefect", "flows/prefect_internals.py")]
)
def test_no_private_name_has_strayed(library, home):
    dotted = rf"\b{library}(\.\w+)*\._[a-z]"
    imported = rf"from {library}[\w.]* import (\([^)]*|.*)\b_[a-z]"
    # Each folder is listed by itself, since some are links.
    files = [path for folder in PACKAGE.iterdir() for path in folder.rglob("*.py")]
    found = [path for path in files if re.search(f"{dotted}|{imported}", path.read_text())]
    assert [str(path.relative_to(PACKAGE)) for path in found] == [home]
