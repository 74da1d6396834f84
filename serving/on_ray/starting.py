"""Starting Ray Serve on a cluster, or joining it where it runs already."""

from http.client import HTTPConnection, HTTPException

import ray
from ray import serve
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lateshard.indexing.core.errors import ClusterError
from lateshard.serving.http.addresses import is_loopback
from lateshard.serving.proxy import CONTROLLER_OPTIONS

ANSWER_SECONDS = 10


def start_with_proxy(host: str, port: int) -> None:
    """A loopback address means one machine, so only Ray's head then has a proxy."""
    location = "HeadOnly" if is_loopback(host) else "EveryNode"
    options = {"proxy_location": location, "http_options": {"host": host, "port": port}}
    if hasattr(serve, "ControllerOptions"):
        serve.start(**options, controller_options=CONTROLLER_OPTIONS)
    else:  # On an older Ray, the controller can only inherit its environment from the task that starts it.
        ray.get(ray.remote(num_cpus=0, **CONTROLLER_OPTIONS)(lambda: serve.start(**options)).remote())


def require_proxy_at(host: str, port: int) -> None:
    """Serve does not say where its proxies listen, so one is asked from its own node."""

    def answers() -> bool:
        connection = HTTPConnection(
            {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port, ANSWER_SECONDS
        )
        try:
            connection.request("GET", "/-/healthz")
            return connection.getresponse().status in (200, 503)  # The latter, until it has its routes.
        except (OSError, HTTPException):
            return False
        finally:
            connection.close()

    for node in serve.status().proxies:
        there = NodeAffinitySchedulingStrategy(node, soft=False)
        if ray.get(ray.remote(num_cpus=0, scheduling_strategy=there)(answers).remote()):
            return
    raise ClusterError(
        f"Ray Serve runs on this cluster already, and has no proxy at {host}, port {port}. "
        "Pass its proxy's address as --host and --port, or stop it with `serve shutdown`."
    )
