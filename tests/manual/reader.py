"""Someone who follows a page in a folder of their own, with a terminal and a Python prompt."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tests.servers import eventually

PATIENCE_SECONDS = 600

_UNTIL_STOPPED = re.compile(r"^lateshard (serve|schedule) .*\n\Z", re.M)
_READY = {"serve": "Serving ", "schedule": "Ctrl-C"}


class Reader(ExitStack):
    """Examples run as they are written, except that a free port stands in for 8000."""

    def __init__(self, folder, environment):
        super().__init__()
        self._folder = folder
        path = os.pathsep.join([str(Path(sys.executable).parent), environment["PATH"]])
        self._environment = {**environment, "PATH": path}
        self._python = None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]

    def follow(self, block):
        block = replace(
            block, code=self._moved(block.code), output=block.output and self._moved(block.output)
        )
        run = self._in_shell if block.language == "sh" else self._in_python
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not block.matches(printed := run(block)):
            assert block.repeats and time.monotonic() < deadline, (
                f"{block.place} printed:\n{printed}\nThe page shows:\n{block.output}"
            )
            time.sleep(1)

    def _moved(self, text):
        return text.replace("127.0.0.1:8000", f"127.0.0.1:{self._port}")

    def _in_shell(self, block):
        last = _UNTIL_STOPPED.search(block.code)
        if last is None:
            return self._to_its_end(block.place, block.code)
        self._to_its_end(block.place, block.code[: last.start()])
        return self._left_running(block.place, last[0], last[1])

    def _to_its_end(self, place, code):
        """Variables that it exports stay for the next example."""
        with tempfile.NamedTemporaryFile() as exported:
            done = subprocess.run(
                ["bash", "-euo", "pipefail", "-c", f'{code}\nenv -0 > "$0"', exported.name],
                cwd=self._folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=PATIENCE_SECONDS,
            )
            assert done.returncode == 0, f"{place} failed:\n{done.stdout}{done.stderr}"
            self._environment = dict(
                each.split("=", 1) for each in os.fsdecode(exported.read()).split("\0") if each
            )
        return done.stdout

    def _left_running(self, place, line, command):
        """Gives what it has printed once it is ready. It is stopped at the end of the page."""
        environment = dict(self._environment)
        if command == "serve":
            line = line.replace("lateshard serve", f"lateshard serve --port {self._port}")
            # A cluster that several pages share would keep Serve's proxy, and its port, after this page.
            environment.pop("RAY_ADDRESS", None)
        logs = Path(self.enter_context(tempfile.TemporaryDirectory()))
        out, err = logs / "out", logs / "err"
        with out.open("w") as stdout, err.open("w") as stderr:
            process = subprocess.Popen(
                ["bash", "-c", f"exec {line}"],
                cwd=self._folder,
                env=environment,
                stdout=stdout,
                stderr=stderr,
            )

        def said():
            return out.read_text() + err.read_text()

        def stop():
            process.terminate()  # Not SIGINT, which the children of a background job ignore.
            assert _ended(process) in (0, -signal.SIGTERM), f"{place} failed:\n{said()}"

        self.callback(stop)
        eventually(lambda: _READY[command] in said() or process.poll() is not None, PATIENCE_SECONDS)
        assert process.poll() is None, f"{place} ended by itself:\n{said()}"
        return out.read_text()

    def _in_python(self, block):
        if self._python is None:
            self._python = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("interpreter.py")],
                cwd=self._folder,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            self.callback(self._python.stdout.close)
            self.callback(_ended, self._python)
            self.callback(self._python.stdin.close)
        print(json.dumps([block.place, block.code]), file=self._python.stdin, flush=True)
        reply = self._python.stdout.readline()
        assert reply, f"{block.place} ended Python"
        printed, error = json.loads(reply)
        assert error is None, f"{block.place} failed:\n{error}"
        return printed


def _ended(process):
    try:
        return process.wait(120)
    except subprocess.TimeoutExpired:
        process.kill()
        raise
