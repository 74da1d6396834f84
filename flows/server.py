"""The process that holds Prefect's embedded server for one session. Run by `prefect_session`."""

import asyncio
import gc
import os
import socket
import sys
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from lateshard.workers.child import tied_to_parent


def prepare_database(home: Path) -> None:
    """Create the tables once. A home belongs to one Prefect version, so later starts need no migration."""
    finished = home / "migrated"
    with FileLock(home / "migration.lock"):
        if finished.exists() and (home / "prefect.db").exists():
            return
        finished.unlink(missing_ok=True)
        for leftover in home.glob("prefect.db*"):  # from a migration that was cut short
            leftover.unlink()
        from prefect.server.database import provide_database_interface

        asyncio.run(provide_database_interface().create_db())
        finished.touch()


def serve(announce: Callable[[str], None], schedules: bool) -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    listener = socket.create_server(("127.0.0.1", 0))

    class Announcing(uvicorn.Server):
        async def main_loop(self) -> None:
            gc.freeze()
            gc.enable()
            announce(f"http://127.0.0.1:{listener.getsockname()[1]}/api")
            await super().main_loop()

    app = create_app(ephemeral=not schedules)
    Announcing(uvicorn.Config(app, log_level="error", lifespan="on", timeout_graceful_shutdown=2)).run(
        [listener]
    )


def main() -> None:
    gc.disable()  # start-up makes many objects and little garbage
    with tied_to_parent() as announce:
        prepare_database(Path(os.environ["PREFECT_HOME"]))
        serve(announce, schedules="--schedules" in sys.argv)


if __name__ == "__main__":
    main()
