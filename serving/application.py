"""The Ray Serve application. A Serve config file names `lateshard.serving.application:build_app`."""

import secrets
from typing import Any

from ray import serve

from lateshard.serving.http.api_keys import ApiKeys
from lateshard.serving.on_ray.graph import bind
from lateshard.serving.on_ray.replicas import ReplicaSettings
from lateshard.serving.options import ServeOptions


def build_app(args: dict[str, Any]) -> serve.Application:
    """`args` has the fields of `ServeOptions`. The keys come from the environment that this runs in."""
    return bind(ReplicaSettings(ServeOptions.of(**args), ApiKeys.from_environment(), secrets.token_hex(8)))
