import json
import subprocess
import sys

import jwt
import pytest

from lateshard.cli.main import COMMANDS, main
from tests.indexes import built, write_jsonl

DOCUMENTS = [
    {"id": "a", "title": "[bold]Laptops", "text": "A light laptop \x1b[31m[red]for the cat", "year": 2024},
    {"id": "007", "text": "The dog has an apple \ud83d", "year": 2020},
]


@pytest.fixture
def cli(monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["lateshard", *map(str, arguments)])
        monkeypatch.setattr("lateshard.cli.main._log_to_stderr", lambda: None)
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code or 0, capsys.readouterr().out

    return call


@pytest.fixture
def value(cli):
    def call(*arguments):
        code, output = cli(*arguments, "--json")
        assert code == 0
        return json.loads(output)

    return call


@pytest.fixture
def index(tmp_path, model):
    built(tmp_path, DOCUMENTS, model=model)
    return tmp_path / "index"


def test_search_and_info_as_json(value, index):
    answer = value("search", index, "dog", "-k", 1)
    assert answer["version"] == 1
    [hit] = answer["hits"]
    assert (
        hit.items()
        >= {"id": "007", "text": DOCUMENTS[1]["text"], "start": 0, "metadata": {"year": 2020}}.items()
    )
    flags = ["--mode", "hybrid", "--weights", "maxsim=1,bm25=2", "--must", "cat", "--exact", "--per", "chunk"]
    assert [
        hit["id"] for hit in value("search", index, "dog", *flags, "--filter", '{"year": 2024}')["hits"]
    ] == ["a"]
    info = value("info", index)
    assert (info["documents"], info["chunks"], info["shards"]) == (2, 2, 1)
    assert info["bytes"]["maxsim"] > 0 == info["bytes"]["splade"]


def test_text_reaches_the_terminal_as_text(cli, index, monkeypatch):
    _, output = cli("search", index, "laptop dog")
    assert "[bold]Laptops" in output
    assert "[red]for the cat" in output
    assert "\x1b" not in output
    monkeypatch.setenv("FORCE_COLOR", "1")
    _, output = cli("search", index, "light", "--mode", "bm25", "--explain")
    assert "43mlight\x1b[0m" in output
    assert "light -> light (text 2:7)" in output


def test_a_table_s_types_and_a_hit_s_location_are_shown(cli, index, tmp_path):
    (table := tmp_path / "a.csv").write_text("question,answer,py\nWhy?,Because.,3.10\n")
    (page := tmp_path / "a.md").write_text("# [bold]Pumps\n\nwalrus")
    _, output = cli("upsert", index, table, page, "--row-ids", "--field", "py=text", "--field", "n=date")
    assert "Columns: py (text)" in output and "2 added" in output
    assert "   [bold]Pumps · line 1\n" in cli("search", index, "walrus", "--mode", "bm25")[1]


def test_a_history_of_changes(value, cli, index, tmp_path):
    more = write_jsonl(
        tmp_path / "more.jsonl", [{"id": "b", "text": "banana"}, {**DOCUMENTS[1], "year": 2021}]
    )
    assert (
        value("upsert", index, more).items()
        >= {"version": 2, "added": 1, "updated": 1, "chunks_encoded": 1}.items()
    )
    assert value("delete", index, "a", "nobody")["deleted"] == 1
    assert value("get", index, "007")["metadata"] == {"year": 2021}
    assert '{"year": 2021}' in cli("get", index, "007")[1]
    assert value("search", index, "laptop", "--mode", "bm25", "--version", 1)["hits"][0]["id"] == "a"
    assert value("rollback", index, 2)["version"] == 4
    assert value("compact", index)["shards_after"] == 1
    assert [each["operation"] for each in value("versions", index)] == [
        "build",
        "upsert",
        "delete",
        "rollback",
        "compact",
    ]
    assert value("gc", index, "--retain-days", 0, "--grace-hours", 0)["expired_versions"] == 4
    assert value("verify", index)["ok"]
    for command in ("info", "versions", "verify", "compact", "gc"):
        code, output = cli(command, index)
        assert code == 0
        assert "5" in output


def test_a_failure_is_a_message(cli, index, tmp_path):
    assert "There is no index at" in cli("info", tmp_path / "nothing")[0]
    assert "Write them as" in cli("search", index, "cat", "--mode", "hybrid", "--weights", "much")[0]
    [damaged] = index.rglob("*.shard")
    damaged.chmod(0o600)
    damaged.write_bytes(damaged.read_bytes()[:-9])
    assert damaged.name in cli("verify", index)[0]
    assert damaged.name in cli("search", index, "cat")[0]


@pytest.mark.parametrize(
    ("arguments", "allowed"),
    [
        (["--help"], set()),
        (["info", "INDEX"], set()),
        (["search", "INDEX", "cat", "--mode", "bm25"], {"numpy", "pyarrow", "numba"}),
    ],
)
def test_quick_commands_load_no_library_that_they_do_not_need(index, arguments, allowed):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "lateshard",
        *(index if word == "INDEX" else word for word in arguments),
    ]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert (
        loaded & {"numpy", "pyarrow", "numba", "torch", "transformers", "onnxruntime", "ray", "prefect"}
        == allowed
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["search", "cat", "--filter", '{"year": 2020}', "--filter", "{}"],
        ["search", "cat", "-k", 1, "--k=2"],
        ["build", "a.csv", "--id-field", "a", "--id-field", "b"],
        ["build", "a.csv", "--splade", "--no-splade"],
    ],
)
def test_a_repeated_flag_is_refused(cli, tmp_path, arguments, monkeypatch):
    monkeypatch.setattr(sys, "stderr", sys.stdout)
    code, output = cli(arguments[0], tmp_path, *arguments[1:])
    assert code == 2
    assert "is given 2 times" in output


def test_the_list_of_commands_waits_for_no_settings_model():
    command = [sys.executable, "-X", "importtime", "-m", "lateshard", "--help"]
    assert "pydantic" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr


def test_every_flag_has_help_and_none_takes_a_heavy_library():
    program = """
import sys
from lateshard.cli import flags, main
for command in main.COMMANDS.values():
    for name, parameter in flags.parameters(command).items():
        if parameter.default is not parameter.empty:
            assert parameter.annotation.__metadata__[0].help, name
print(*sys.modules)
"""
    loaded = subprocess.run(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    assert not {"numpy", "pyarrow", "numba", "torch", "ray", "prefect"} & set(loaded.split())


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(cli, command):
    code, output = cli(command, "--help")
    assert code == 0 and COMMANDS[command].__doc__[:20] in output


def test_help_shows_the_models_defaults(cli):
    output = " ".join(cli("build", "--help")[1].split())
    assert "1, 2 or 4. [default: 2]" in output and "would go. [default: 0.2]" in output


def test_text_field_may_be_repeated(value, index, tmp_path):
    source = write_jsonl(tmp_path / "more.jsonl", [{"id": "t", "problem": "One.", "remedy": "Two."}])
    value("upsert", index, source, "--text-field", "problem", "--text-field", "remedy", "--json")
    assert value("get", index, "t")["text"] == "One.\n\nTwo."


def test_going_through_documents(cli, value, index):
    recent = ["--filter", '{"year": 2024}']
    assert value("update", index, *recent, "--set", '{"team": "hr"}')["updated"] == 1
    assert (cli("count", index, *recent)[1], value("facets", index, "team")) == (
        "1\n",
        [{"value": "hr", "count": 1}],
    )
    assert value("list", index, *recent) == [
        {"id": "a", "title": "[bold]Laptops", "metadata": {"team": "hr", "year": 2024}}
    ]
    assert value("delete", index, *recent)["deleted"] == 1
    assert (cli("list", index)[1], json.loads(cli("export", index)[1])["text"]) == (
        "007\n",
        DOCUMENTS[1]["text"],
    )


def test_erase_says_which_versions_are_lost_and_status_gives_the_age(cli, value, tmp_path):
    built(tmp_path, DOCUMENTS, model="none")
    index = tmp_path / "index"
    value("delete", index, "007")
    assert cli("erase", index, "a") == (
        0,
        "Version 3: 1 erased.\nVersions 1 to 2 can no longer be restored.\n",
    )
    assert value("erase", index, "--filter", '{"year": 2024}')["erased"] == 0
    value("upsert", index, tmp_path / "corpus.jsonl")
    assert "upsert    succeeded    version 4, added 2" in cli("status", index)[1]
    assert value("status", index)["age_seconds"] >= 0


def test_a_token_is_printed_alone(cli, monkeypatch):
    monkeypatch.setenv("LATESHARD_TOKEN_SECRET", "s" * 32)
    code, printed = cli("token", "--index", "a", "--index", "b", "--filter", '{"tenant": 7}', "--write")
    claims = jwt.decode(printed.strip(), jwt.Key.from_secret("s" * 32), ["HS256"])
    assert (code, claims["indexes"], claims["filter"], claims["write"]) == (
        0,
        ["a", "b"],
        {"tenant": 7},
        True,
    )
