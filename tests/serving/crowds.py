"""Large documents, and clients that stop sending or reading."""

import http.client
import json
import socket
from contextlib import closing, suppress
from urllib.parse import urlsplit

import lateshard
from tests.indexes import corpus, sentence
from tests.serving.served import SEARCH

PLAIN = {"query": "search", "mode": "bm25", "filter": {"id": {"$ne": "big"}}}


def make_heavy_index(path, model=None):
    """The document "big" has 500 kB of metadata, and over 1,000 chunks that hold "zebra"."""
    index = lateshard.create(path, model, chunk_tokens=32)
    text = " ".join(f"Zebra {sentence(number, 20)}" for number in range(1100))
    index.upsert([{"id": "big", "text": text, "blob": "x" * 500_000}, *corpus(50)])
    return path


def megabytes(count):
    """A search whose reply is about so large."""
    return {"query": "zebra", "mode": "bm25", "per": "chunk", "k": 2 * count}


def connect(url):
    return socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=120)


def ask(url, body, path=SEARCH, unsent=0, headers=""):
    """Sends a request, less its last few bytes, and reads nothing."""
    content, connection = json.dumps(body).encode(), connect(url)
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n{headers}"
    connection.sendall(
        f"{head}content-length: {len(content)}\r\n\r\n".encode() + content[: len(content) - unsent]
    )
    return closing(connection)


def outcome(connection):
    """The reply's status, or "cut off"."""
    with (
        suppress(http.client.IncompleteRead, ConnectionError),
        http.client.HTTPResponse(connection) as response,
    ):
        response.begin()
        response.read()
        return response.status
    return "cut off"
