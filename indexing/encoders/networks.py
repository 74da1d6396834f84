"""Loading a checkpoint through sentence-transformers, and reading its layout.

This module imports torch and transformers, which takes seconds. Import it only where it is needed.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from sentence_transformers import MultiVectorEncoder
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.multi_vector_encoder.modules import MultiVectorMask

from lateshard.indexing.encoders.config import PLAIN, ROLES, Expansion, Framing, Kind, MaxSimConfig, Role
from lateshard.indexing.encoders.quiet import quiet
from lateshard.indexing.encoders.revisions import check_unchanged, explained, is_folder, source_of
from lateshard.indexing.errors import ModelError
from lateshard.indexing.settings import ModelPin
from lateshard.indexing.values import Value

STANFORD_DOCUMENT_LENGTH = 180
"""For a checkpoint whose metadata gives none."""


@dataclass
class Loaded:
    """A checkpoint in memory, in fp32 on the CPU. Both roles may have the same tokenizer and network."""

    config: Value
    tokenizers: dict[Role, Any]
    networks: dict[Role, torch.nn.Module]
    fixed_weights: dict[Role, torch.Tensor] = field(default_factory=dict)


class TokenVectors(torch.nn.Module):
    """Ids and attention mask [batch, tokens] give unit vectors [batch, tokens, dim]."""

    def __init__(self, layers: list[torch.nn.Module], dim: int) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(layers)
        self.dim = dim

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        features = {"input_ids": ids, "attention_mask": mask}
        for layer in self.layers:
            features = layer(features)
        return torch.nn.functional.normalize(features["token_embeddings"][..., : self.dim].float(), dim=-1)


def load(pin: ModelPin, kind: Kind, *, trust_remote_code: bool, offline: bool) -> Loaded:
    check_unchanged(pin)
    with quiet(), explained(pin.name):
        model = MultiVectorEncoder(
            source_of(pin),
            revision=None if is_folder(pin) else pin.revision,
            local_files_only=offline or is_folder(pin),
            trust_remote_code=trust_remote_code,
            device="cpu",
            model_kwargs={"dtype": torch.float32},
        )
        return _read_maxsim(model.eval().requires_grad_(False), pin.name)


def check_trained(first: Loaded, second: Loaded, name: str, kind: Kind) -> None:
    """Whatever a checkpoint lacks is filled in at random, and so differs between two loads of it."""
    for role, network in first.networks.items():
        again = second.networks[role].state_dict()
        for key, weights in network.state_dict().items():
            # BERT's pooler is often left out, and nothing here uses it.
            if ".pooler." not in key and not torch.equal(weights, again[key]):
                raise _wrong_kind(name, kind, f"it has no weights for {key}, which would be random")


def _wrong_kind(name: str, kind: Kind, reason: str) -> ModelError:
    if kind == "splade":
        return ModelError(
            f"{name!r} is not a SPLADE model: {reason}. Name one that has a trained masked-language head."
        )
    plain = "" if name.startswith(PLAIN) else f", or {PLAIN}{name} to use its token vectors as they are"
    return ModelError(f"{name!r} is not a ColBERT model: {reason}. Name a ColBERT checkpoint{plain}.")


def _read_maxsim(model: Any, name: str) -> Loaded:
    transformer, *rest = model
    if name.startswith(PLAIN):
        rest = []
    known = isinstance(transformer, Transformer) and all(
        isinstance(module, Dense | Normalize | MultiVectorMask) for module in rest
    )
    if not known:
        raise _wrong_kind(name, "maxsim", f"its modules are {_module_names(model)}")
    masks = [module for module in rest if isinstance(module, MultiVectorMask)]
    layers = [transformer, *(module for module in rest if module not in masks)]
    dim = model.get_embedding_dimension() if rest else transformer.get_embedding_dimension()
    tokenizer, positions = transformer.tokenizer, _positions(transformer)
    is_stanford = "HF_ColBERT" in (transformer.config.architectures or [])
    usual_length = STANFORD_DOCUMENT_LENGTH if is_stanford else transformer.max_seq_length
    config = MaxSimConfig(
        query=_framing(tokenizer, _prompt(model, "query"), positions),
        document=_framing(tokenizer, _prompt(model, "document"), positions),
        document_length=min(transformer.document_length or usual_length, positions),
        dim=dim,
        expansion=_expansion(transformer),
        skiplists={role: _skiplist(masks, tokenizer, role) for role in ROLES},
    )
    network = TokenVectors(layers, dim).eval()
    return Loaded(config, dict.fromkeys(ROLES, tokenizer), dict.fromkeys(ROLES, network))


def _module_names(modules: Any) -> str:
    return ", ".join(type(module).__name__ for module in modules)


def _prompt(model: Any, role: Role) -> str:
    names = ["query"] if role == "query" else ["document", "passage", "corpus"]
    name = next((name for name in names if name in model.prompts), model.default_prompt_name)
    return model.prompts.get(name) or ""


def _positions(transformer: Any) -> int:
    """The longest input that the network can take."""
    positions = getattr(transformer.config, "max_position_embeddings", -1)
    if positions <= 0:
        return min(transformer.max_seq_length, 8192)
    embeddings = getattr(transformer.model.base_model, "embeddings", None)
    padding = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
    return positions if padding is None else positions - padding - 1  # RoBERTa counts from after its padding.


def _framing(tokenizer: Any, prompt: str, max_tokens: int, *, markers: bool = True) -> Framing:
    def ids(text: str) -> list[int]:
        return tokenizer(text, add_special_tokens=False)["input_ids"]

    body, framed = ids("a"), tokenizer("a", add_special_tokens=markers)["input_ids"]
    start = framed.index(body[0])
    head, tail = framed[:start], framed[start + len(body) :]
    if all(ids(prompt + text) == ids(prompt) + ids(text) for text in ("a b", "Zebra", "(1", "語")):
        head, prompt = head + ids(prompt), ""  # It does not depend on what follows, so tokenise it only once.
    return Framing(
        head=head,
        prompt=prompt,
        tail=tail,
        pad=tokenizer.pad_token_id or 0,
        unknown=tokenizer.unk_token_id,
        max_tokens=max_tokens,
    )


def _expansion(transformer: Any) -> Expansion | None:
    expansion, tokenizer = transformer.query_expansion, transformer.tokenizer
    if expansion is None:
        return None
    token = tokenizer.convert_tokens_to_ids(expansion["token"] or tokenizer.mask_token or tokenizer.eos_token)
    return Expansion(length=expansion["length"], token=token, attend=expansion["attend"])


def _skiplist(masks: list[Any], tokenizer: Any, role: Role) -> list[int]:
    words = [word for mask in masks if role in mask.skiplist_tasks for word in mask.skiplist_words]
    vocabulary = tokenizer.get_vocab()
    return sorted({vocabulary[word] for word in words if word in vocabulary})
