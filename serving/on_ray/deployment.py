"""The application's life on a Ray cluster, as the command that started it sees it."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import TypeVar

import ray
from ray import serve
from ray.exceptions import RayError

from lateshard.indexing.core.errors import ClusterError, LateshardError
from lateshard.serving.engine.heartbeats import Heartbeats
from lateshard.serving.on_ray.graph import bind, cpus_of
from lateshard.serving.on_ray.heartbeat_tables import heartbeat_table
from lateshard.serving.on_ray.replicas import ReplicaSettings
from lateshard.serving.on_ray.starting import require_proxy_at, start_with_proxy
from lateshard.workers.capacity import survey
from lateshard.workers.cluster import require_cluster

logger = logging.getLogger("lateshard.serving")

T = TypeVar("T")

APPLICATION = "lateshard"


@contextmanager
def deployed(settings: ReplicaSettings, host: str, port: int) -> Iterator["Watcher"]:
    """Serve is shut down afterwards, unless the cluster has other applications."""
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    before = serve.status()
    running = bool(before.proxies or before.applications)
    if APPLICATION in before.applications:
        raise ClusterError(
            "This Ray cluster runs a lateshard server already. Stop that one, or if its command was killed, "
            f"remove it with `ray.serve.delete({APPLICATION!r})`."
        )
    _check_room(settings)
    if running:
        require_proxy_at(host, port)
    table = heartbeat_table(settings.server, settings.socket_path)
    try:
        if settings.socket_path:
            serve.start(proxy_location="Disabled")
        elif not running:
            start_with_proxy(host, port)
            if not serve.status().proxies:  # It was running after all, idle and with no proxy.
                running = True
                require_proxy_at(host, port)
        target = serve.RunTarget(bind(settings), APPLICATION, None if settings.socket_path else "/")
        serve.run_many(
            [target], wait_for_ingress_deployment_creation=False, wait_for_applications_running=False
        )
        yield Watcher(Heartbeats(table))
    finally:
        with suppress(ClusterError, RayError, ConnectionError):  # The cluster may be what was lost.
            require_cluster()
            if running or serve.status().applications.keys() - {APPLICATION}:
                serve.delete(APPLICATION)
            else:
                serve.shutdown()
            table.destroy()


class Watcher:
    def __init__(self, heartbeats: Heartbeats) -> None:
        self._heartbeats = heartbeats
        self._told: dict[str, int] = {}

    def wait_until_ready(self) -> None:
        while True:
            if failure := _while_ray_lives(self._heartbeats.recent).get("failure"):
                raise LateshardError(failure["failure"])
            if _while_ray_lives(self._status) == "RUNNING":
                return
            time.sleep(0.2)

    def watch(self) -> None:
        """Pass on the replicas' warnings, for as long as the application exists."""
        while ray.is_initialized():
            beats = _while_ray_lives(self._heartbeats.recent)
            told, self._told = self._told, {}
            for replica, beat in beats.items():
                for number, text in beat.get("warnings", []):
                    if number > told.get(replica, 0):
                        logger.warning("Replica %s: %s", replica, text)
                    self._told[replica] = number
            _while_ray_lives(self._status)
            time.sleep(1)

    def _status(self) -> str:
        try:
            application = serve.status().applications.get(APPLICATION)
        except (RayError, ConnectionError) as error:
            raise ClusterError(f"The Ray cluster was lost: {error}") from None
        if application is None:
            raise ClusterError("The application was removed from the Ray cluster. Start the server again.")
        if application.status == "DEPLOY_FAILED":
            reasons = [each.message.strip() for each in application.deployments.values() if each.message]
            last_line = (reasons or [application.message])[0].rpartition("\n")[2]
            raise ClusterError(f"The replicas could not start: {last_line}")
        return application.status


def _while_ray_lives(ask: Callable[[], T]) -> T:
    """A question to a dead head would wait for a minute, and then Ray would end this process."""
    answer: Future[T] = Future()

    def run() -> None:
        try:
            answer.set_result(ask())
        except Exception as error:
            answer.set_exception(error)

    require_cluster()
    threading.Thread(target=run, name="lateshard-ray-question", daemon=True).start()
    while not wait([answer], 0.5).done:
        require_cluster()
    return answer.result()


def _check_room(settings: ReplicaSettings) -> None:
    """Serve would wait for ever for a replica that has no place."""
    options, capacity = settings.options, survey()
    deployments = 1 + (options.partitions if options.partitions > 1 else 0)
    wanted = {
        "cpus": cpus_of(settings) * options.replicas * deployments,
        "gpus": options.gpus * options.replicas,
    }
    for resource, amount in wanted.items():
        free = sum(getattr(room, resource) for room in capacity.free)
        if amount > free and not capacity.autoscales:
            raise ClusterError(
                f"The replicas need {amount:g} {resource[:3].upper()}s, and the Ray cluster has {free:g} free. "
                f"Lower --replicas, --partitions or --{resource}, or add nodes."
            )
