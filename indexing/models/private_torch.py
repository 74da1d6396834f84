"""torch's names that are not public. Check each when torch is upgraded."""

import torch


def linear_then_gelu(inputs: torch.Tensor, layer: torch.nn.Module) -> torch.Tensor:
    """In one kernel on a GPU. `inputs` is [rows, features]."""
    return torch._addmm_activation(layer.bias, inputs, layer.weight.T, use_gelu=True)


def stop_allocating_to(graph_memory: object) -> None:
    """Tell the current GPU's allocator that the capture of a CUDA graph is over."""
    torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), graph_memory)
