"""fp32 queries on the CPU: ONNX Runtime, from an export that is made once for each pin."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lateshard.indexing.core.forking import PerProcess
from lateshard.indexing.models.checkpoint import record_failure
from lateshard.indexing.models.quiet import quiet
from lateshard.indexing.models.trial_inputs import TrialInput

if TYPE_CHECKING:
    from lateshard.indexing.models.torch_backend import TorchBackend

log = logging.getLogger("lateshard.encoders")

MODEL_FILE = "model.onnx"
TOLERANCE = 2e-4
MOST_THREADS = 8
"""By default. One short query gains little from more."""


class OnnxBackend:
    """Ids and attention mask, int64 [batch, tokens], give the network's output."""

    def __init__(self, file: Path, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        # Threads that spin after a query would take the cores from the search that follows it.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = PerProcess(
            lambda: onnxruntime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])
        )

    def __call__(self, ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return self._session.get().run(None, {"ids": ids, "mask": mask})[0]


def export(reference: "TorchBackend", trial_inputs: Sequence[TrialInput], folder: Path) -> None:
    """Leave in a folder either a model that agrees with torch on every input, or the reason why not."""
    try:
        _trace(reference, trial_inputs[0], folder / MODEL_FILE)
        exported = OnnxBackend(folder / MODEL_FILE, reference.threads or 1)
        for trial in trial_inputs:
            if not np.allclose(exported(*trial), reference(*trial).numpy(), rtol=TOLERANCE, atol=TOLERANCE):
                raise ValueError(f"the export differs from torch on an input of shape {trial[0].shape}")
    except (OSError, MemoryError):
        raise  # These are faults of the moment, not of the model, so they must not be recorded.
    except Exception as error:
        record_failure(folder, f"{type(error).__name__}: {error}")
        log.info("The model cannot be exported to ONNX, so torch will encode its queries: %s", error)


def _trace(reference: "TorchBackend", trial: TrialInput, file: Path) -> None:
    import torch

    axes = {0: "batch", 1: "tokens"}
    with quiet(), torch.no_grad():
        torch.onnx.export(
            reference.network,
            tuple(map(torch.from_numpy, trial)),
            str(file),
            input_names=["ids", "mask"],
            output_names=["output"],
            dynamic_axes={"ids": axes, "mask": axes},
            opset_version=20,
            dynamo=False,
        )
