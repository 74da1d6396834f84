"""Every way out is a mock here, and each test first shows that Ray would take it."""

import os
import subprocess
from unittest.mock import Mock

import requests
from ray._common.usage import usage_lib
from ray._private import ray_constants, services
from ray._private.node import Node

from lateshard.indexing.core import telemetry
from lateshard.workers import local_ray, private_ray


def test_the_head_asks_no_metadata_address_and_workers_get_the_real_home(tmp_path, monkeypatch):
    get = Mock(side_effect=requests.ConnectionError)
    monkeypatch.setattr(requests, "get", get)
    monkeypatch.setenv("HOME", str(tmp_path))

    def as_the_head_does(node=None):
        usage_lib.get_cluster_config_to_report(os.path.expanduser("~/ray_bootstrap_config.yaml"))

    as_the_head_does()
    assert get.called
    get.reset_mock()

    monkeypatch.setattr(Node, "start_head_processes", as_the_head_does)
    monkeypatch.setattr(Node, "get_temp_dir_path", lambda node: str(tmp_path))
    monkeypatch.setattr(Node, "__init__", lambda *_, **__: None)
    private_ray.quiet_node().start_head_processes()
    assert not get.called
    assert os.environ["HOME"] == str(tmp_path)


def test_the_driver_does_not_look_for_its_public_address(monkeypatch):
    look = Mock(return_value="found")
    monkeypatch.setattr(services, "node_ip_address_from_perspective", look)
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    assert services.resolve_ip_for_localhost("127.0.0.1") == "found"
    with private_ray.driver_settings(required=True):
        assert services.resolve_ip_for_localhost("127.0.0.1") == "127.0.0.1"
        assert not ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    assert look.call_count == 1
    assert ray_constants.ENABLE_RAY_CLUSTER


def test_a_local_ray_overrides_the_environment(monkeypatch):
    popen = Mock()
    monkeypatch.setattr(subprocess, "Popen", popen)
    for name in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_REDIS_ADDRESS"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    local_ray.LocalRay(local_ray.new_credentials())
    variables = popen.call_args.kwargs["env"]
    assert variables["RAY_USAGE_STATS_ENABLED"] == variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert variables["RAY_AUTH_MODE"] == "token"
    assert "RAY_REDIS_ADDRESS" not in variables


def test_prefect_understands_the_switches(monkeypatch):
    from prefect.settings import Settings

    for name in telemetry.SWITCHES:
        monkeypatch.delenv(name)
    assert Settings().server.analytics_enabled
    telemetry.switch_off()
    assert not Settings().server.analytics_enabled
    assert not Settings().cloud.enable_orchestration_telemetry
