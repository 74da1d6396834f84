"""Requests generated from the server's own schema, both right and wrong, must never get a 5xx."""

import json
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

import lateshard
from tests.indexes import corpus
from tests.servers import asgi_server

pytestmark = pytest.mark.slow

WRITE_KEY = "a-key-for-writing-too"
# With a generated name, nearly every request would stop at "no such index".
CONFIG = """
hooks = "hooks.py"
[parameters]
"path.name" = "docs"
"""
# The schema cannot say that a search needs something to look for, or a document an id and a text.
HOOKS = """
import schemathesis

@schemathesis.hook
def map_body(context, body):
    if not isinstance(body, dict):
        return body
    if context.operation.path.endswith("/search"):
        return {**body, "query": body.get("query") or "the cat"}
    if context.operation.path.endswith("/documents") and isinstance(body.get("documents"), list):
        needed = {"id": "d1", "text": "a dog"}
        return {**body, "documents": [needed | each if isinstance(each, dict) else each for each in body["documents"]]}
    return body
"""


def test_schemathesis_finds_no_server_error(tmp_path, model, splade_model):
    documents = [{**document, "year": 2020 + place} for place, document in enumerate(corpus(8))]
    index = lateshard.create(tmp_path / "docs", model, splade_model=splade_model)
    index.upsert(documents)
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    (tmp_path / "hooks.py").write_text(HOOKS)

    with asgi_server([tmp_path / "docs"], api_key="a-key-for-reading-only", write_key=WRITE_KEY) as url:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json"]
        command += ["--header", f"Authorization: Bearer {WRITE_KEY}"]
        command += ["--checks", "not_a_server_error,response_schema_conformance"]
        command += ["--phases", "examples,coverage,fuzzing", "--max-examples", "25", "--seed", "1"]
        command += ["--generation-database", "none", "--suppress-health-check", "all", "--no-shrink"]
        command += ["--request-timeout", "300", "--max-redirects", "0", "--report-har-path", "requests.har"]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr

    # The run counts only if it got past the keys and the validation, to the work behind each route.
    entries = json.loads((tmp_path / "requests.har").read_text())["log"]["entries"]
    answered = {
        (entry["request"]["method"], "/".join(urlsplit(entry["request"]["url"]).path.split("/")[:5]))
        for entry in entries
        if entry["response"]["status"] == 200
    }
    posts = [
        "/v1/rerank",
        "/v2/rerank",
        *(f"/v1/indexes/docs/{end}" for end in ("search", "documents", "dspy", "count", "list")),
    ]
    assert answered >= {("DELETE", "/v1/indexes/docs/documents"), *(("POST", path) for path in posts)}
    assert index.refresh()
