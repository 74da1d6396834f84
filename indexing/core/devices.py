"""The one choice between GPU and CPU, for encoding, training and compression alike."""

import logging
import os
import re
import sys
import warnings
from functools import cache

log = logging.getLogger("lateshard.devices")

_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")
"""NVIDIA's driver, and its WSL form."""
_ARCHITECTURE = re.compile(r"(sm|compute)_(\d+)(\d)([af]?)")


def best_device() -> str:
    # Importing torch takes seconds, so it is not imported just to be asked where there is no driver.
    may_have_gpu = "torch" in sys.modules or any(map(os.path.exists, _DRIVER_FILES))
    if not may_have_gpu or os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return "cpu"
    import torch

    if not torch.cuda.is_available():
        return "cpu"
    if fault := gpu_fault("cuda"):
        _warn_once(f"Using the CPU, which is slower. {fault}")
        return "cpu"
    return "cuda"


def gpu_fault(device: str) -> str | None:
    """Why torch cannot run on a GPU, if it cannot. It calls a card available whatever kernels it has."""
    import torch

    if not torch.cuda.is_available():
        return "torch sees no GPU."
    number = torch.device(device).index
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own account runs to many lines.
            major, minor = torch.cuda.get_device_capability(number)
    except RuntimeError as error:  # As in a forked child, which cannot use its parent's CUDA.
        return f"torch cannot start the GPU: {' '.join(str(error).split())}"
    built = [found for name in torch.cuda.get_arch_list() if (found := _ARCHITECTURE.fullmatch(name))]
    if not built or any(_runs_on(code, major, minor) for code in built):
        return None
    return (
        f"The GPU has compute capability {major}.{minor}, and torch {torch.__version__} has kernels only for "
        f"{', '.join(code[0] for code in built)}. To use the GPU, install a build of torch that supports it."
    )


def _runs_on(code: re.Match[str], major: int, minor: int) -> bool:
    """Machine code runs on later cards of its own generation, and the driver compiles PTX for any later card."""
    form, target, variant = code[1], (int(code[2]), int(code[3])), code[4]
    if variant == "a":
        return (major, minor) == target
    return (major, minor) >= target and (major == target[0] or (form == "compute" and not variant))


@cache
def _warn_once(message: str) -> None:
    log.warning(message)
