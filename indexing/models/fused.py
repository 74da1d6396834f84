"""BERT's layers in fewer passes over a GPU's memory, with torch's own kernels and so with no compiler."""

from itertools import pairwise
from operator import attrgetter
from typing import Any

import torch

from lateshard.indexing.models.private_torch import linear_then_gelu
from lateshard.indexing.models.private_transformers import attention_of

_BERT = (
    "attention.self.query",
    "attention.self.key",
    "attention.self.value",
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
)
_DISTILBERT = (
    "attention.q_lin",
    "attention.k_lin",
    "attention.v_lin",
    "attention.out_lin",
    "sa_layer_norm",
    "ffn.lin1",
    "ffn.lin2",
    "output_layer_norm",
)
_MODELS = {
    "transformers.models.bert.modeling_bert.BertModel": ("encoder.layer", "hidden_act", _BERT),
    "transformers.models.roberta.modeling_roberta.RobertaModel": ("encoder.layer", "hidden_act", _BERT),
    "transformers.models.xlm_roberta.modeling_xlm_roberta.XLMRobertaModel": (
        "encoder.layer",
        "hidden_act",
        _BERT,
    ),
    "transformers.models.distilbert.modeling_distilbert.DistilBertModel": (
        "transformer.layer",
        "activation",
        _DISTILBERT,
    ),
}
"""Where each keeps its layers, which setting names its activation, and the parts of a layer."""


def known_layers(model: torch.nn.Module) -> list[tuple[Any, ...]]:
    """The parts of each layer, in the order above, if the model is a plain one of those architectures."""
    known = _MODELS.get(_name(model))
    if known is None:
        return []
    path, activation, parts = known
    if getattr(model.config, activation) != "gelu" or getattr(model.config, "is_decoder", False):
        return []
    return list(map(attrgetter(*parts), model.get_submodule(path)))


def _name(model: torch.nn.Module) -> str:
    return f"{type(model).__module__}.{type(model).__name__}"


@torch.no_grad()
def fuse(network: torch.nn.Module) -> torch.nn.Module:
    """Replace, in place, the layers of the architectures above. Any other stays as it is."""
    for model in list(network.modules()):
        known = known_layers(model)
        if known and attention_of(model) == "sdpa":
            layers = model.get_submodule(_MODELS[_name(model)][0])
            for number, parts in enumerate(known):
                layers[number] = FusedLayer(model.config.num_attention_heads, *parts)
            for before, layer in pairwise(layers):
                layer.leave_bias_to(before.last_norm)
    return network


class FusedLayer(torch.nn.Module):
    """One product makes queries, keys and values, and products apply GELU and add the residuals.

    A product adds a residual or a bias, but not both. So the layer norm that makes the residual adds the bias
    to it, and the other product that reads that norm takes the bias out again through its own.
    """

    def __init__(self, heads: int, *parts: torch.nn.Module) -> None:
        super().__init__()
        query, key, value, self.mix, self.first_norm, self.up, self.down, self.last_norm = parts
        self.heads = heads
        self.register_buffer("weight", torch.cat([query.weight, key.weight, value.weight]))
        self.register_buffer("bias", torch.cat([query.bias, key.bias, value.bias]))
        self.first_norm.bias += self.down.bias
        self.up.bias -= self.up.weight @ self.down.bias
        self._input_has_bias = False

    def leave_bias_to(self, previous_norm: torch.nn.Module) -> None:
        previous_norm.bias += self.mix.bias
        self.bias -= self.weight @ self.mix.bias
        self._input_has_bias = True

    def forward(
        self, hidden: torch.Tensor, attention_mask: torch.Tensor | None = None, *_: Any, **__: Any
    ) -> torch.Tensor:
        rows, length, _width = hidden.shape
        flat = hidden.flatten(0, 1)
        together = torch.addmm(self.bias, flat, self.weight.T).view(rows, length, 3, self.heads, -1)
        # Every token attends to the same ones, so one row of the mask serves for all.
        mask = None if attention_mask is None else attention_mask[:, :, :1]
        attended = torch.nn.functional.scaled_dot_product_attention(*together.permute(2, 0, 3, 1, 4), mask)
        attended = attended.transpose(1, 2).reshape(flat.shape)
        residual = flat if self._input_has_bias else flat + self.mix.bias
        flat = self.first_norm(residual.addmm_(attended, self.mix.weight.T))
        inner = linear_then_gelu(flat, self.up)
        return self.last_norm(flat.addmm_(inner, self.down.weight.T)).view(hidden.shape)
