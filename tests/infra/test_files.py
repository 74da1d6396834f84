"""What can be checked of the images, the Compose file and the manifests without a container engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from lateshard.indexing.core import telemetry
from lateshard.workers.local_ray import FORK_SWITCH
from lateshard.workers.sizing import Capacity, Resources, allocate

INFRA = Path(__file__).parents[2] / "infra"
SECRETS = ["S3_ACCESS_KEY", "S3_SECRET_KEY", "RAY_AUTH_TOKEN", "PREFECT_PASSWORD", "LATESHARD_API_KEY"]


def load(name):
    return yaml.safe_load((INFRA / name).read_text())


def clusters():
    return [
        load("kuberay/raycluster.yaml")["spec"],
        load("kuberay/rayservice.yaml")["spec"]["rayClusterConfig"],
    ]


def templates(cluster):
    return [group["template"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]


@pytest.mark.parametrize("name", ["Dockerfile", "Dockerfile.gpu"])
def test_an_image_copies_the_whole_package_calls_nobody_and_is_not_root(name):
    text = (INFRA / name).read_text()
    copied = {path for line in re.findall(r"^COPY (.*)", text, re.MULTILINE) for path in line.split()[:-1]}
    linked = {path.name for path in (INFRA.parent / "lateshard").iterdir() if path.is_symlink()}
    assert linked <= copied and all((INFRA.parent / path).exists() for path in copied)
    assert all(f"{switch}={value}" in text for switch, value in (telemetry.SWITCHES | FORK_SWITCH).items())
    assert re.findall(r"^USER (.*)", text, re.MULTILINE) == ["1000"]


def test_the_images_have_the_same_python_to_its_last_digit():
    texts = [path.read_text() for path in INFRA.glob("Dockerfile*")]
    [base] = {re.search(r"^ARG PYTHON=(.*)", text, re.MULTILINE)[1] for text in texts}
    assert re.fullmatch(r"python:3\.\d+\.\d+-slim-\w+", base)
    assert {name for text in texts for name in re.findall(r"^FROM (\S+)", text, re.MULTILINE)} == {
        "${PYTHON}"
    }


def test_compose_publishes_on_loopback_and_has_no_default_secret():
    services = load("compose.yaml")["services"].values()
    ports = [port for service in services for port in service.get("ports", [])]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)
    variables = [pair for service in services for pair in service.get("environment", {}).items()]
    secrets = [value for name, value in variables if re.search("KEY|TOKEN|AUTH_STRING", name)]
    assert {re.search(r"\$\{(\w+):\?", value)[1] for value in secrets} == set(SECRETS)


def test_ray_takes_the_commands_that_compose_gives_it():
    from ray.scripts.scripts import start

    services = load("compose.yaml")["services"]
    head, worker = (
        start.make_context("start", shlex.split(services[name]["command"])[2:]).params
        for name in ("ray-head", "ray-worker")
    )
    assert head["head"] and head["block"] and worker["block"] and worker["address"] == "ray-head:6379"


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs the docker-compose program")
def test_compose_accepts_the_file_only_with_its_secrets():
    command = ["docker-compose", "-f", INFRA / "compose.yaml", "--env-file", os.devnull, "--profile", "*"]
    command += ["config", "--format", "json"]
    path = {"PATH": os.environ["PATH"]}
    refused = subprocess.run(command, env=path, capture_output=True, text=True)
    assert refused.returncode and "infra/.env" in refused.stderr
    resolved = json.loads(subprocess.check_output(command, env=path | dict.fromkeys(SECRETS, "given")))
    assert resolved["services"]["cli"]["environment"]["AWS_SECRET_ACCESS_KEY"] == "given"


def test_the_clusters_run_this_ray_behind_a_token_and_not_as_root():
    for cluster in clusters():
        assert cluster["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]
        assert cluster["authOptions"] == {"mode": "token"}
        assert all(template["spec"]["securityContext"]["runAsNonRoot"] for template in templates(cluster))


def test_the_clusters_use_the_second_autoscaler_and_restart_no_pod_in_place():
    for cluster in clusters():
        assert cluster["enableInTreeAutoscaling"] and cluster["autoscalerOptions"]["version"] == "v2"
        assert {template["spec"]["restartPolicy"] for template in templates(cluster)} == {"Never"}
        assert "RAY_enable_autoscaler_v2" not in str(cluster)  # KubeRay refuses both at once.


def test_a_gpu_pod_and_the_documented_command_feed_an_h100():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    manifest = load("kuberay/raycluster.yaml")
    manifest["metadata"]["namespace"] = "default"
    group = _derive_autoscaling_config_from_ray_cr(manifest)["available_node_types"]["gpu"]
    resources = group["resources"]
    # Ray may keep three tenths of the memory for its object store.
    pods = [Resources(resources["CPU"], resources["GPU"], 0.7 * resources["memory"], "H100")] * group[
        "max_workers"
    ]
    by_default = allocate(Capacity(pods, pods), None, None)
    assert by_default.workers == 12 * len(pods)

    page = (INFRA.parent / "docs/guides/deploying.md").read_text()
    workers, gpus = re.search(r"--workers (\d+) --gpus-per-worker ([\d.]+)", page).groups()
    assert allocate(Capacity(pods, pods), int(workers), float(gpus)) == by_default


def test_no_pod_of_the_service_starts_without_an_api_key():
    from lateshard.serving.http.api_keys import API_KEY

    for template in templates(clusters()[1]):
        [container] = template["spec"]["containers"]
        [key] = [variable for variable in container["env"] if variable["name"] == API_KEY]
        assert not key["valueFrom"]["secretKeyRef"].get("optional")


def test_the_serve_configs_fit_rays_schema_and_ours():
    from ray.serve.schema import ServeDeploySchema

    from lateshard.serving.options import ServeOptions
    from lateshard.serving.proxy import CONTROLLER_OPTIONS

    embedded = yaml.safe_load(load("kuberay/rayservice.yaml")["spec"]["serveConfigV2"])
    configs = [ServeDeploySchema.model_validate(config) for config in (load("serve.yaml"), embedded)]
    assert len({config.applications[0].import_path for config in configs}) == 1
    assert all(ServeOptions.of(**config.applications[0].args).indexes for config in configs)
    assert all(
        config.controller_options.runtime_env == CONTROLLER_OPTIONS["runtime_env"] for config in configs
    )


def test_the_pod_templates_fit_the_kubernetes_schema():
    validator = pytest.importorskip("kubernetes_validate")
    for template in (template for cluster in clusters() for template in templates(cluster)):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}, **template}
        validator.validate(pod, validator.utils.latest_version(), strict=True)
