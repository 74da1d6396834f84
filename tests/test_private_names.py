"""Each library's private names are in one module, which is all that an upgrade of it can break unannounced."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ("indexing", "workers", "flows", "serving", "lateshard/adapters", "lateshard/api", "lateshard/cli")

INNER_MODULES = {
    r"numba\.(core|cpython|misc|np)\b|cgutils|\.codegen\(|compile_internal": "private_numba.py",
    r"\btorch(\.\w+)*\._[a-zA-Z]": "private_torch.py",
    r"\bray(\.\w+)*\._[a-z]": "private_ray.py",
    r"\bprefect(\.\w+)*\._[a-z]": "private_prefect.py",
    r"uvicorn\.(protocols|lifespan|loops)\b": "private_uvicorn.py",
}
UNDERSCORED = re.compile(
    r"(?<!\bself)(?<!\bcls)\.(_[a-zA-Z]\w*)|^\s*from \S+ import .*?\b(_[a-zA-Z]\w*)", re.MULTILINE
)
OF_NAMED_TUPLES = {"_asdict", "_fields", "_make", "_replace"}


def sources():
    return {
        file.relative_to(ROOT): file.read_text(encoding="utf-8")
        for folder in FOLDERS
        for file in (ROOT / folder).rglob("*.py")
    }


@pytest.mark.parametrize(("pattern", "home"), INNER_MODULES.items(), ids=INNER_MODULES.values())
def test_a_librarys_inner_modules_are_named_in_one_file(pattern, home):
    assert [file.name for file, text in sources().items() if re.search(pattern, text)] == [home]


def test_an_underscored_name_is_the_files_own():
    strays = {
        (str(file), name)
        for file, text in sources().items()
        if not file.name.startswith("private_")
        for name in map("".join, UNDERSCORED.findall(text))
        if name not in OF_NAMED_TUPLES and not re.search(rf"(self\.|def ){name}\b", text)
    }
    # fsspec asks every file system to define this one, and has no public name for it.
    assert strays == {("indexing/storage/object_store.py", "_strip_protocol")}
