"""Loading a checkpoint through sentence-transformers, and reading its layout.

This module imports torch and transformers, which takes seconds. Import it only where it is needed.
"""

from dataclasses import dataclass
from typing import Any

import torch
from sentence_transformers import MultiVectorEncoder, SparseEncoder
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.multi_vector_encoder.modules import MultiVectorMask
from sentence_transformers.sparse_encoder.modules import SparseStaticEmbedding, SpladePooling

from lateshard.indexing.core.errors import ModelError
from lateshard.indexing.core.settings import ModelPin
from lateshard.indexing.core.values import Value
from lateshard.indexing.models.config import (
    PLAIN,
    ROLES,
    Framing,
    MaxSimConfig,
    ModelKind,
    QueryExpansion,
    Role,
    SpladeConfig,
    TermPooling,
)
from lateshard.indexing.models.heads import TermWeights, TokenVectors
from lateshard.indexing.models.quiet import quiet
from lateshard.indexing.models.reference import Example, examples, prompt, route
from lateshard.indexing.models.revisions import check_unchanged, explained, is_folder, source_of
from lateshard.indexing.models.uninitialised import Marked, restore_constants

STANFORD_DOCUMENT_LENGTH = 180
"""For a checkpoint whose metadata gives none."""
INFERENCE_FREE_TOKENS = 8192
"""The longest query, where no network sets a limit."""


@dataclass
class LoadedCheckpoint:
    """A checkpoint in memory, in fp32 on the CPU. Both roles may have the same tokenizer and network."""

    config: Value
    tokenizers: dict[Role, Any]
    networks: dict[Role, torch.nn.Module]
    query_weights: torch.Tensor | None = None
    """Each token's weight in an inference-free query."""


def load(pin: ModelPin, kind: ModelKind, *, trust_remote_code: bool, offline: bool) -> LoadedCheckpoint:
    with quiet(), explained(pin.name):
        return _read(_library_model(pin, kind, trust_remote_code, offline), pin.name, kind)


def library_examples(
    loaded: LoadedCheckpoint, pin: ModelPin, kind: ModelKind, *, trust_remote_code: bool
) -> dict[Role, list[Example]]:
    """What the library gives, from a second load. That also shows whether the first had all its weights."""
    with quiet(), explained(pin.name):
        with Marked():
            model = _library_model(pin, kind, trust_remote_code, offline=True)
        found = {role: examples(model, role, getattr(loaded.config, role).max_tokens) for role in ROLES}
        _check_trained(loaded, _read(model, pin.name, kind), pin.name, kind)
        return found


def _library_model(pin: ModelPin, kind: ModelKind, trust_remote_code: bool, offline: bool) -> Any:
    check_unchanged(pin)
    model = (MultiVectorEncoder if kind == "maxsim" else SparseEncoder)(
        source_of(pin),
        revision=None if is_folder(pin) else pin.revision,
        local_files_only=offline or is_folder(pin),
        trust_remote_code=trust_remote_code,
        device="cpu",
        model_kwargs={"dtype": torch.float32},
    )
    restore_constants(model)
    if kind == "maxsim" and pin.name.startswith(PLAIN):
        del model[1:]
        model.extend([MultiVectorMask(), Normalize(module_input_name="token_embeddings")])
        model.truncate_dim = model.token_pooling = None
    return model.eval().requires_grad_(False)


def _read(model: Any, name: str, kind: ModelKind) -> LoadedCheckpoint:
    return _read_maxsim(model, name) if kind == "maxsim" else _read_splade(model, name)


def _check_trained(first: LoadedCheckpoint, second: LoadedCheckpoint, name: str, kind: ModelKind) -> None:
    """Whatever a checkpoint lacks is random or marked, and so differs between two loads of it."""
    for role, network in first.networks.items():
        again = second.networks[role].state_dict()
        for key, weights in network.state_dict().items():
            # BERT's pooler is often left out, and nothing here uses it.
            if ".pooler." not in key and not torch.equal(weights, again[key]):
                reason = f"its weights for {key} are missing, and would be random, or are not numbers"
                raise _wrong_kind(name, kind, reason)


def _wrong_kind(name: str, kind: ModelKind, reason: str) -> ModelError:
    if kind == "splade":
        return ModelError(
            f"{name!r} is not a SPLADE model: {reason}. Name one that has a trained masked-language head."
        )
    plain = "" if name.startswith(PLAIN) else f", or {PLAIN}{name} to use its token vectors as they are"
    return ModelError(f"{name!r} is not a ColBERT model: {reason}. Name a ColBERT checkpoint{plain}.")


def _read_maxsim(model: Any, name: str) -> LoadedCheckpoint:
    transformer, *rest = model
    known = isinstance(transformer, Transformer) and all(
        isinstance(module, Dense | Normalize | MultiVectorMask) for module in rest
    )
    if not known:
        modules = ", ".join(type(module).__name__ for module in model)
        raise _wrong_kind(name, "maxsim", f"its modules are {modules}")
    masks = [module for module in rest if isinstance(module, MultiVectorMask)]
    # No trial input could hold every token that such a mask drops.
    if any(mask.keep_only_token_ids for mask in masks):
        raise _wrong_kind(name, "maxsim", "it keeps only the vectors of its keep_only_token_ids")
    layers = [transformer, *(module for module in rest if module not in masks and not name.startswith(PLAIN))]
    dim = model.get_embedding_dimension()
    tokenizer, positions = transformer.tokenizer, _positions(transformer)
    is_stanford = "HF_ColBERT" in (transformer.config.architectures or [])
    usual_length = STANFORD_DOCUMENT_LENGTH if is_stanford else transformer.max_seq_length
    config = MaxSimConfig(
        query=_framing(tokenizer, prompt(model, "query"), positions),
        document=_framing(tokenizer, prompt(model, "document"), positions),
        document_length=min(transformer.document_length or usual_length, positions),
        dim=dim,
        expansion=_expansion(transformer),
        skiplists={role: _skiplist(masks, tokenizer, role) for role in ROLES},
    )
    network = TokenVectors(layers, dim).eval()
    return LoadedCheckpoint(config, dict.fromkeys(ROLES, tokenizer), dict.fromkeys(ROLES, network))


def _read_splade(model: Any, name: str) -> LoadedCheckpoint:
    routes = {role: route(model, role) for role in ROLES}
    tokenizers = {role: modules[0].tokenizer for role, modules in routes.items()}
    framings: dict[Role, Framing] = {}
    networks: dict[Role, torch.nn.Module] = {}
    pooling: dict[Role, TermPooling] = {}
    built: dict[Any, TermWeights] = {}
    query_weights = None
    for role, (first, *rest) in routes.items():
        lead = prompt(model, role)
        if role == "query" and isinstance(first, SparseStaticEmbedding) and not rest:
            framings[role] = _framing(first.tokenizer, lead, INFERENCE_FREE_TOKENS, markers=False)
            query_weights = first.weight.detach().float()
            continue
        has_head = getattr(first, "transformer_task", None) == "fill-mask"
        if not has_head or [type(module) for module in rest] != [SpladePooling]:
            raise _wrong_kind(name, "splade", "it is not a masked-language model followed by SPLADE pooling")
        framings[role] = _framing(first.tokenizer, lead, _positions(first))
        pooling[role] = TermPooling(strategy=rest[0].pooling_strategy, activation=rest[0].activation_function)
        if first not in built:
            built[first] = TermWeights(first.model, pooling[role]).eval()
        networks[role] = built[first]
    config = SpladeConfig(
        query=framings["query"],
        document=framings["document"],
        document_length=min(routes["document"][0].max_seq_length, framings["document"].max_tokens),
        pooling=pooling,
        max_terms=model.max_active_dims,
    )
    return LoadedCheckpoint(config, tokenizers, networks, query_weights)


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


def _expansion(transformer: Any) -> QueryExpansion | None:
    expansion, tokenizer = transformer.query_expansion, transformer.tokenizer
    if expansion is None:
        return None
    token = tokenizer.convert_tokens_to_ids(expansion["token"] or tokenizer.mask_token or tokenizer.eos_token)
    return QueryExpansion(length=expansion["length"], token=token, attend=expansion["attend"])


def _skiplist(masks: list[Any], tokenizer: Any, role: Role) -> list[int]:
    words = [word for mask in masks if role in mask.skiplist_tasks for word in mask.skiplist_words]
    vocabulary = tokenizer.get_vocab()
    return sorted({vocabulary[word] for word in words if word in vocabulary})
