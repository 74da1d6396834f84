"""An S3 server on loopback: SeaweedFS where it is installed, and moto otherwise."""

import contextlib
import http.client
import http.server
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

import pytest

BUCKET = "lateshard-test"
KEY = "dummy-key"
SECRET = "dummy-secret"
START_SECONDS = 120
WEED_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def environment(endpoint):
    """Points every AWS client at `endpoint`, and away from real credentials and the metadata service."""
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_SESSION_TOKEN": "",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


@contextlib.contextmanager
def s3_server():
    """Yields the endpoint of a server that holds an empty `BUCKET`. Meanwhile `os.environ` points at it."""
    ports = dict(zip(WEED_PORTS, _free_ports(len(WEED_PORTS)), strict=True))
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        _point_at(endpoint, patch)
        output = Path(folder, "server.log")
        with output.open("wb") as file:
            server = subprocess.Popen(_command(folder, ports), stdout=file, stderr=file, cwd=folder)
        try:
            _wait_for(server, output)
            yield endpoint
        finally:
            server.kill()
            server.wait()


@pytest.fixture(scope="session")
def s3_endpoint():
    with s3_server() as endpoint:
        yield endpoint


@pytest.fixture
def s3_url(s3_endpoint, monkeypatch):
    """An s3:// prefix that nothing has used."""
    _point_at(s3_endpoint, monkeypatch)
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def s3_proxy(s3_endpoint, s3_url, monkeypatch):
    """Stands between new clients and the server. A test sets its `meddle`, to make the store misbehave."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Forwarder) as proxy:
        proxy.target = s3_endpoint.removeprefix("http://")
        proxy.meddle = lambda request: request.forward()
        _point_at(f"http://127.0.0.1:{proxy.server_port}", monkeypatch)
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy
        proxy.shutdown()


def error_reply(status, code):
    return status, {}, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()


class _Forwarder(http.server.BaseHTTPRequestHandler):
    """A reply is a status, headers and a body."""

    protocol_version = "HTTP/1.1"

    def forward(self):
        with contextlib.closing(http.client.HTTPConnection(self.server.target)) as connection:
            connection.request(self.command, self.path, self._body, dict(self.headers))
            reply = connection.getresponse()
            return reply.status, dict(reply.headers), reply.read()

    def _answer(self):
        self._body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, body = self.server.meddle(self)
        headers.pop("Transfer-Encoding", None)
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers | {"Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _answer


def _point_at(endpoint, patch):
    for name in ("AWS_PROFILE", "AWS_MAX_ATTEMPTS", "AWS_RETRY_MODE"):
        patch.delenv(name, raising=False)
    for name, value in environment(endpoint).items():
        patch.setenv(name, value)


def _command(folder, ports):
    weed = os.environ.get("LATESHARD_TEST_WEED") or shutil.which("weed")
    if not weed:
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(ports["s3.port"])]
    return [
        weed,
        "server",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=100",
        "-volume.minFreeSpace=0",
        "-s3",
        "-s3.port.iceberg=0",
        f"-filer.localSocket={folder}/filer.sock",
        f"-s3.localSocket={folder}/s3.sock",
        *(f"-{flag}={port}" for flag, port in ports.items()),
    ]


def _wait_for(server, output):
    """SeaweedFS listens before it can store anything, so readiness is a write that succeeds."""
    import botocore.config
    import botocore.exceptions
    import botocore.session

    config = botocore.config.Config(retries={"total_max_attempts": 1})
    client = botocore.session.Session().create_client("s3", config=config)
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            with contextlib.suppress(botocore.exceptions.ClientError):  # An earlier try made it.
                client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")
            client.delete_object(Bucket=BUCKET, Key="ready")
            return
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            time.sleep(0.2)
    raise RuntimeError(f"The S3 server did not start:\n{output.read_text(errors='replace')[-3000:]}")


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [held.getsockname()[1] for held in sockets]
