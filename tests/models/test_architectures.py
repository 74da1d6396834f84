"""Networks other than BERT, as in GTE-ModernColBERT and the default SPLADE model."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.models.onnx_backend import OnnxBackend
from tests import checkpoints
from tests.models import test_maxsim, test_splade
from tests.models.conftest import models_for, vectors_of

SIZES = {"num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 256, "pad_token_id": 0}
EXTRAS = {
    "modernbert": {"intermediate_size": 32, "local_attention": 8},
    "roberta": {"intermediate_size": 32},
    "distilbert": {"hidden_dim": 32},
}


def save(folder, architecture, auto_class, **changes):
    """A random network, with a byte-level tokenizer."""
    special = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "cls", "sep", "mask")}
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(
        [checkpoints.COMMON_WORDS * 2], special_tokens=list(special.values()), show_progress=False
    )
    trained.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(trained.to_str()), model_max_length=200, **special
    )
    tokenizer.add_tokens(["[Q] ", "[D] "])
    tokenizer.save_pretrained(folder)
    sizes = {
        **SIZES,
        **EXTRAS.get(architecture, EXTRAS["roberta"]),
        "hidden_size": checkpoints.WIDTH,
        "vocab_size": len(tokenizer),
    }
    sizes |= changes
    torch.manual_seed(0)
    auto_class.from_config(transformers.AutoConfig.for_model(architecture, **sizes)).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("architecture", ["modernbert", "roberta"])
def test_token_vectors(tmp_path, architecture):
    folder = save(checkpoints.pylate(tmp_path), architecture, transformers.AutoModel)
    assert max(test_maxsim.largest_differences(folder, queries=["light laptop?", "cat"])) < 1e-4
    models = models_for(model=folder)
    assert isinstance(models.maxsim._backends.queries, OnnxBackend)

    longest = models.settings.model.config["document"]["max_tokens"]
    assert longest == (255 if architecture == "roberta" else 256)
    [vectors] = vectors_of(models.maxsim, [Passage("", "9" * (longest - 3))])
    assert len(vectors) == longest and np.isfinite(vectors).all()

    passage = Passage("light laptop", "apple  cherry")
    spans = [span for span in models.maxsim.token_spans(passage) if span.field]
    assert (
        "".join(passage[span.field == "text"][span.start : span.end] for span in spans)
        == "lightlaptopapplecherry"
    )


@pytest.mark.parametrize("architecture", EXTRAS)
def test_term_weights(tmp_path, architecture):
    folder = save(tmp_path, architecture, transformers.AutoModelForMaskedLM)
    assert max(test_splade.largest_differences(folder)) < 1e-4
    assert isinstance(test_splade.encoder_for(folder)._backends.queries, OnnxBackend)
