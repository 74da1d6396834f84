"""The names of transformers and sentence-transformers that are not public. Check each when they are upgraded."""

from typing import Any


def attention_of(model: Any) -> str:
    """Which implementation a transformers model was loaded with, such as "sdpa"."""
    return model.config._attn_implementation


def route_name(router: Any, task: str) -> str:
    """Which of a `Router`'s branches takes a text for this task."""
    return router._resolve_route(task=task, modality="text")
