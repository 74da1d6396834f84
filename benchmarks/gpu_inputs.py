"""Seeded text, and models of the default ones' shapes, for a machine that can download nothing."""

import json
import string
from pathlib import Path

import numpy as np

VOCABULARY = 30522
WORD_TYPES = 1_000_000
WHOLE_WORDS = 20_000
"""The commonest words are tokens. The others take several."""
SPLADE_TERMS = 200

_SPECIAL = ["[PAD]", "[unused0]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_SYLLABLES = [first + second for first in "bcdfghjklmnprstvwxyz" for second in "aeiou"]


class Language:
    """Made-up words with a Zipf law's long tail, so that remembering words helps no more than on real text."""

    def __init__(self, types: int = WORD_TYPES) -> None:
        words = _SYLLABLES
        while len(words) < types:
            words = _SYLLABLES + [
                word + syllable for word in words[: types // 100] for syllable in _SYLLABLES
            ]
        self.words = np.array(words[:types], object)
        weights = (np.arange(types) + 2.7) ** -1.15
        self._cumulative = np.cumsum(weights) / weights.sum()

    def texts(self, count: int, mean_words: int, seed: int) -> list[str]:
        """Of uneven lengths, with commas and full stops."""
        generator = np.random.default_rng(seed)
        lengths = (mean_words * generator.lognormal(-0.18, 0.6, count)).astype(int) + 1
        words = self.words[self._cumulative[:-1].searchsorted(generator.random(lengths.sum()))]
        for mark in ",.":
            words[generator.random(len(words)) < 0.05] += mark
        return [" ".join(own) for own in np.split(words, lengths.cumsum()[:-1])]

    def vocabulary(self) -> dict[str, int]:
        singles = [*string.punctuation, *string.ascii_lowercase, *string.digits]
        endings = [f"##{piece}" for piece in [*singles, *self.words[:10_100]]]
        tokens = [*_SPECIAL, *singles, *self.words[:WHOLE_WORDS], *endings]
        tokens += [f"[spare{number}]" for number in range(VOCABULARY - len(tokens))]
        return {token: number for number, token in enumerate(tokens)}


def write_corpus(folder: Path, texts: list[str]) -> Path:
    """In files of 5,000 documents."""
    folder.mkdir()
    for first in range(0, len(texts), 5000):
        rows = ({"id": first + at, "text": text} for at, text in enumerate(texts[first : first + 5000]))
        (folder / f"{first:09}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def is_cached(name: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    files = ["model.safetensors", "document_0_MLMTransformer/model.safetensors"]
    return any(isinstance(try_to_load_from_cache(name, file), str) for file in files)


def random_colbert(folder: Path, language: Language, small: bool) -> str:
    """BERT-base and a projection to 128 dimensions, in ColBERTv2's layout."""
    import torch
    from safetensors.torch import save_file
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 48, "num_hidden_layers": 1, "intermediate_size": 48} if small else {}
    bert = _seeded(BertModel, BertConfig(architectures=["HF_ColBERT"], **sizes), folder, language)[0]
    bert.config.save_pretrained(folder)
    weights = {f"bert.{key}": value for key, value in bert.state_dict().items()}
    weights["linear.weight"] = torch.randn(128, bert.config.hidden_size) * 0.02
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    metadata = {
        "query_maxlen": 32,
        "doc_maxlen": 180,
        "mask_punctuation": True,
        "attend_to_mask_tokens": False,
    }
    (folder / "artifact.metadata").write_text(json.dumps({**metadata, "dim": 128}))
    return str(folder)


def random_splade(folder: Path, language: Language, small: bool) -> str:
    """DistilBERT with its masked-language head, biased so that a chunk has about as many terms as a real one."""
    import torch
    from transformers import DistilBertConfig, DistilBertForMaskedLM

    sizes = {"dim": 48, "n_layers": 1, "hidden_dim": 48} if small else {}
    model, tokenizer = _seeded(DistilBertForMaskedLM, DistilBertConfig(**sizes), folder, language)
    inputs = tokenizer(language.texts(4, 2000, seed=0), truncation=True, max_length=180, return_tensors="pt")
    peaks = model(inputs["input_ids"]).logits.amax(dim=1)
    model.get_output_embeddings().bias -= torch.quantile(peaks, 1 - SPLADE_TERMS / VOCABULARY)
    model.save_pretrained(folder)
    return str(folder)


def _seeded(architecture, config, folder: Path, language: Language):
    import torch
    from transformers import BertTokenizer

    tokenizer = BertTokenizer(vocab=language.vocabulary(), model_max_length=512)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    return architecture(config).eval().requires_grad_(False), tokenizer
