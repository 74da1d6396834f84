"""The forward pass in torch: fp32 on the CPU, half precision on a GPU."""

import numpy as np
import torch

from lateshard.indexing.errors import ModelError


class TorchBackend:
    """Ids and attention mask, int64 [batch, tokens], give the network's output on its device."""

    def __init__(self, network: torch.nn.Module, device: str, threads: int | None) -> None:
        if device.startswith("cuda") and not torch.cuda.is_available():
            raise ModelError(f"The device {device!r} was asked for, but torch sees no GPU. Use 'cpu'.")
        self.device = device
        self.network = network if device == "cpu" else network.to(device, torch.float16)
        self._threads = threads

    def __call__(self, ids: np.ndarray, mask: np.ndarray) -> torch.Tensor:
        if self._threads and torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
        with torch.no_grad():
            return self.network(to_device(ids, self.device), to_device(mask, self.device))


def to_device(values: np.ndarray, device: str) -> torch.Tensor:
    """Copy without waiting for the work that a GPU already has."""
    tensor = torch.from_numpy(values)
    return (tensor.pin_memory() if device.startswith("cuda") else tensor).to(device, non_blocking=True)
