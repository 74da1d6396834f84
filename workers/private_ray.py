"""Every name that lateshard takes from Ray and that is not public.

Only the local Ray depends on them. With a cluster that the user names, each is a refinement which is skipped if
this release of Ray lacks it.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from lateshard.indexing.core.errors import ClusterError
from lateshard.workers.child import environment

logger = logging.getLogger("lateshard.workers")


def _find(module: str, name: str) -> Any:
    try:
        return getattr(import_module(f"ray.{module}"), name, None)
    except ImportError:
        return None


def quiet_node(**parameters: Any) -> Any:
    """Start a node that asks no outside host for anything. It is the head unless it is given a `gcs_address`."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class QuietNode(Node):
        def start_head_processes(self) -> None:
            # A head asks three cloud metadata addresses which cloud it is on, unless its home holds this file.
            # Workers come from the raylet, which starts later, so they keep the user's models and credentials.
            home = Path(self.get_temp_dir_path(), "home")
            home.mkdir()
            (home / "ray_bootstrap_config.yaml").write_text("{}")
            with environment({"HOME": str(home)}):
                super().start_head_processes()

        def start_api_server(self, **options: object) -> None:
            """With the dashboard off, this server would only report usage."""

    is_head = not parameters.get("gcs_address")
    return QuietNode(RayParams(**parameters), head=is_head, shutdown_at_exit=False, spawn_reaper=True)


@contextmanager
def driver_settings(*, required: bool) -> Iterator[None]:
    """Ray reads its switches from the environment on import, which may be long past, so set them directly."""
    changes = [
        # Otherwise Ray swaps a loopback address for one that it finds by aiming a socket at a public host.
        ("_private.ray_constants", "ENABLE_RAY_CLUSTER", False),
        # Otherwise, under `uv run`, Ray uploads the working folder and builds a second environment.
        ("_private.ray_constants", "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # Ray prints notices, such as a worker's death, on stdout, which belongs to --json. It has no switch.
        (
            "_private.worker",
            "print_to_stdstream",
            lambda notice, **_: logger.debug("Ray: %s", notice["lines"]),
        ),
    ]
    with ExitStack() as undo:
        for module, name, value in changes:
            if (before := _find(module, name)) is not None:
                undo.callback(setattr, sys.modules[f"ray.{module}"], name, before)
                setattr(sys.modules[f"ray.{module}"], name, value)
            elif required:
                raise ClusterError(
                    f"This release of Ray has no {name}, which the local Ray needs. Install a release that "
                    "lateshard supports, or start Ray yourself and pass --ray-address."
                )
        yield


def forget_token() -> None:
    """Ray reads its token once, and a process may use several clusters in turn."""
    if "ray" in sys.modules and (loader := _find("_raylet", "AuthenticationTokenLoader")):
        _find("_raylet", "Config").initialize("")
        loader.instance().reset_cache()


def auto_address() -> str | None:
    """The address that `auto` stands for."""
    resolve = _find("_private.services", "get_ray_address_from_environment")
    return resolve("auto", None) if resolve else None


def has_no_node_here() -> bool:
    """True only if this machine is known to run no node of any cluster."""
    find_node_ids = _find("_private.services", "find_node_ids")
    return bool(find_node_ids) and not find_node_ids()


def free_resources_by_node() -> dict[str, dict[str, float]] | None:
    ask = _find("_private.state", "available_resources_per_node")
    return ask() if ask else None
