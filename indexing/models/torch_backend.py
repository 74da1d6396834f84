"""The forward pass in torch: fp32 on the CPU, half precision on a GPU."""

import logging
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from lateshard.indexing.core.devices import gpu_fault
from lateshard.indexing.core.errors import ModelError
from lateshard.indexing.core.forking import torch_threads
from lateshard.indexing.models.fused import fuse
from lateshard.indexing.models.memory import is_out_of_memory

log = logging.getLogger("lateshard.encoders")

LEAST_COSINE = 0.999


class TorchBackend:
    """Ids and attention mask, int64 [batch, tokens], give the network's fp32 output on its device."""

    def __init__(self, network: torch.nn.Module, device: str, threads: int | None) -> None:
        self.network = network
        self.device = device
        self.threads = threads

    def __call__(self, ids: np.ndarray, mask: np.ndarray) -> torch.Tensor:
        if self.threads and torch.get_num_threads() != torch_threads(self.threads):
            torch.set_num_threads(torch_threads(self.threads))
        with torch.no_grad(), self._attention():
            return self.network(to_device(ids, self.device), to_device(mask, self.device))

    def _attention(self) -> AbstractContextManager:
        """cuDNN's attention takes longer to prepare for each new shape than a whole batch takes to encode."""
        others = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
        return sdpa_kernel(others) if self.device.startswith("cuda") else nullcontext()

    def accelerated(
        self, device: str, ids: np.ndarray, mask: np.ndarray, *, try_half: bool = True
    ) -> "TorchBackend":
        """A copy on a device: in half precision, unless that spoils the output for this input."""
        if device.startswith("cuda") and (fault := gpu_fault(device)):
            raise ModelError(f"The device {device!r} was asked for, but cannot be used. {fault} Use 'cpu'.")
        try:
            if try_half:
                half = TorchBackend(
                    fuse(deepcopy(self.network)).to(device, torch.float16), device, self.threads
                )
                if agrees(half(ids, mask).cpu(), self(ids, mask)):
                    return half
                log.warning(
                    "The model is not accurate in half precision, so it runs in fp32, which is slower"
                )
            return TorchBackend(deepcopy(self.network).to(device), device, self.threads)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise ModelError(
                "The GPU has no room for the model. Use fewer workers, or stop other work on it."
            ) from error


def agrees(found: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether each input's output points the same way. SPLADE's may be all zeros, which point nowhere."""
    found, expected = found.flatten(1), expected.flatten(1)
    is_close = torch.cosine_similarity(found, expected) >= LEAST_COSINE
    return bool((is_close | (found == expected).all(dim=1)).all())


def to_device(values: np.ndarray, device: str) -> torch.Tensor:
    """Copy without waiting for the work that a GPU already has."""
    tensor = torch.from_numpy(values)
    if device.startswith("cuda"):
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
