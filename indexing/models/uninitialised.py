"""What transformers leaves unset when it loads a model.

It builds a model with no storage, reads the checkpoint into that, and gives all else whatever was in memory.
Its own architectures then fill that in. Code that a checkpoint brings often counts on its constructor instead.
"""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel


def restore_constants(module: torch.nn.Module) -> None:
    """Give the tensors that no checkpoint holds, such as rotary frequencies, the values that their code makes."""
    if not isinstance(module, PreTrainedModel) or type(module).__module__.startswith("transformers."):
        for child in module.children():
            restore_constants(child)
    elif constants := list(_constants(module)):
        constructed = type(module)(deepcopy(module.config))
        for path, name in constants:
            setattr(module.get_submodule(path), name, getattr(constructed.get_submodule(path), name))


def _constants(model: torch.nn.Module) -> Iterator[tuple[str, str]]:
    saved = model.state_dict().keys()
    for path, module in model.named_modules():
        for name, _ in module.named_buffers(recurse=False, remove_duplicate=False):
            if f"{path}.{name}".lstrip(".") not in saved:
                yield path, name
        for name, value in vars(module).items():
            if isinstance(value, torch.Tensor) and value.is_meta:
                yield path, name


class Marked(TorchFunctionMode):
    """In this thread, unset memory holds a value that no weight has, and not the zeros that it often would."""

    def __torch_function__(
        self, function: Callable, _types: Any, arguments: tuple = (), options: dict | None = None
    ) -> Any:
        result = function(*arguments, **(options or {}))
        if function is torch.empty_like:
            result.detach().fill_(torch.nan if result.is_floating_point() else 113)
        return result
