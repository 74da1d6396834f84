"""From a torch network to the arrays of the int8 back end, and the check that they give its outputs."""

import logging
import math
from collections.abc import Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lateshard.indexing.models.checkpoint import record_failure
from lateshard.indexing.models.fused import known_layers
from lateshard.indexing.models.heads import TermWeights, TokenVectors
from lateshard.indexing.models.int8.network import Int8Backend
from lateshard.indexing.models.int8.products import TILE, quantise_weights
from lateshard.indexing.models.torch_backend import TorchBackend
from lateshard.indexing.models.trial_inputs import TrialInput
from lateshard.indexing.storage.arrays import pack

log = logging.getLogger("lateshard.encoders")

MOST_NOISE = 0.01
"""Squared error, as a share of the outputs' variance. For evenly spread unit vectors, a cosine of 0.995."""

_TRANSFORMS = {
    "BertForMaskedLM": ("cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm"),
    "RobertaForMaskedLM": ("lm_head.dense", "lm_head.layer_norm"),
    "XLMRobertaForMaskedLM": ("lm_head.dense", "lm_head.layer_norm"),
    "DistilBertForMaskedLM": ("vocab_transform", "vocab_layer_norm"),
}
"""The layers between each one's encoder and its decoder."""

Arrays = dict[str, np.ndarray]


class _Unsuitable(Exception):
    pass


def convert(networks: Mapping[str, tuple[TorchBackend, Sequence[TrialInput]]], folder: Path) -> None:
    """Leave in a folder either a file for each role, whose outputs are close to torch's, or the reason why not."""
    try:
        for role, (reference, trial_inputs) in networks.items():
            (folder / role).write_bytes(pack(_arrays(reference.network)))
            backend = Int8Backend(folder / role, reference.threads or 1)
            found = _noise(backend, reference, trial_inputs)
            if not found <= MOST_NOISE:
                raise _Unsuitable(f"its error in int8 is {found:.2%} of its variance, over {MOST_NOISE:.0%}")
            log.debug("The %s network's error in int8 is %.3f%% of its variance", role, 100 * found)
    except _Unsuitable as reason:
        record_failure(folder, str(reason))
        log.info("The model stays in fp32: %s", reason)


def _noise(backend: Int8Backend, reference: TorchBackend, trial_inputs: Sequence[TrialInput]) -> float:
    """Not a cosine, which stays near 1 whatever the error if a model's vectors all crowd round one direction."""

    def rows(output: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return output[mask.astype(bool)] if output.ndim == 3 else output

    found = np.concatenate([rows(backend(ids, mask), mask) for ids, mask in trial_inputs])
    expected = np.concatenate([rows(reference(ids, mask).numpy(), mask) for ids, mask in trial_inputs])
    variance = np.square(expected - expected.mean(axis=0)).sum()
    return float(np.square(found - expected).sum() / variance) if variance else math.inf


@torch.no_grad()
def _arrays(network: TokenVectors | TermWeights) -> Arrays:
    if isinstance(network, TokenVectors):
        return _encoder(network.layers[0].model) | _projection(network)
    return _encoder(network.body.base_model) | _decoder(network)


def _encoder(model: Any) -> Arrays:
    layers = known_layers(model)
    if not layers:
        raise _Unsuitable(f"there are no int8 kernels for its architecture ({type(model).__name__})")
    embeddings, heads = model.embeddings, model.config.num_attention_heads
    head_size = model.config.hidden_size // heads
    positions = embeddings.position_embeddings
    types = getattr(embeddings, "token_type_embeddings", None)
    arrays = {
        "layers": np.array(len(layers)),
        "heads": np.array(heads),
        "words": embeddings.word_embeddings.weight.half().numpy(),
        "positions": (positions.weight + (0 if types is None else types.weight[0])).numpy(),
        **_norm("embeddings", embeddings.LayerNorm),
    }
    if positions.padding_idx is not None:
        arrays["padding"] = np.array(positions.padding_idx)
    scale = math.log2(math.e) / math.sqrt(head_size)
    for number, (query, key, value, mix, first_norm, up, down, last_norm) in enumerate(layers):
        if head_size % TILE or up.out_features % TILE:
            raise _Unsuitable(f"its widths are not multiples of {TILE}")
        weight = torch.cat([query.weight * scale, key.weight, value.weight])
        arrays |= _linear(f"{number}.inputs", weight, torch.cat([query.bias * scale, key.bias, value.bias]))
        for name, layer in (("mix", mix), ("up", up), ("down", down)):
            arrays |= _linear(f"{number}.{name}", layer.weight, layer.bias)
        arrays |= _norm(f"{number}.first_norm", first_norm) | _norm(f"{number}.last_norm", last_norm)
    return arrays


def _projection(network: TokenVectors) -> Arrays:
    """The dense layers as one, found from what they do to each channel. The check shows if they are not linear."""
    arrays = {"outputs": np.array(network.dim)}
    dense = torch.nn.Sequential(*(layer for layer in network.layers[1:] if hasattr(layer, "linear")))
    if not dense:
        return arrays
    width = network.layers[0].model.config.hidden_size
    outputs = dense({"token_embeddings": torch.eye(width + 1, width)})["token_embeddings"]
    return arrays | _linear("projection", (outputs[:-1] - outputs[-1]).T, outputs[-1])


def _decoder(network: TermWeights) -> Arrays:
    paths = _TRANSFORMS.get(type(network.body).__name__)
    if paths is None or network.pooling.strategy != "max":
        raise _Unsuitable("there are no int8 kernels for its head or its pooling")
    transform, norm = attrgetter(*paths)(network.body)
    return {
        "outputs": np.array(network.decoder.out_features),
        "logarithms": np.array(2 if network.pooling.activation == "log1p_relu" else 1),
        **_linear("transform", transform.weight, transform.bias),
        **_norm("transform_norm", norm),
        **_linear("decoder", network.decoder.weight, network.decoder.bias),
    }


def _linear(name: str, weight: torch.Tensor, bias: torch.Tensor | None) -> Arrays:
    padded = np.zeros(len(weight) + -len(weight) % TILE, np.float32)
    if bias is not None:
        padded[: len(bias)] = bias.numpy()
    return {f"{name}.codes": quantise_weights(weight.numpy()), f"{name}.bias": padded}


def _norm(name: str, norm: torch.nn.LayerNorm) -> Arrays:
    parts = {"gain": norm.weight.numpy(), "shift": norm.bias.numpy(), "epsilon": np.array(norm.eps)}
    return {f"{name}.{part}": array for part, array in parts.items()}
