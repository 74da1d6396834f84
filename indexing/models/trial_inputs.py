"""The inputs on which a quicker back end must show that it gives the model's outputs."""

import numpy as np

from lateshard.indexing.models.batching import pad
from lateshard.indexing.models.tokenizer import Tokenizer

TrialInput = tuple[np.ndarray, np.ndarray]
"""Ids and an attention mask."""

TEXT = (
    "How far does light travel in 3 years, and who first measured it? Rye bread keeps longer than wheat. "
    "The tenant shall give 60 days' notice. Mice that lack the gene (n = 24) had 37% fewer T cells, p < 0.01. "
    "富士山は日本で一番高い山です。 Restart the server if `make install` fails with error 0x2F. "
    "Die Brücke wurde 1894 gebaut. She laughed, shut the door and walked down to the harbour. "
    "Shock waves form on a swept wing near Mach 1, and its boundary layer then separates."
)
_LONG_TOKENS = 160
"""More than the window of ModernBERT's local attention."""


def trial_inputs(tokenizer: Tokenizer) -> list[TrialInput]:
    """They differ in each way that a trace could mistake for a constant: rows, length and padding."""
    framing, text = tokenizer.framing, np.array(tokenizer.tokens(TEXT))
    most = framing.max_tokens - len(framing.head) - len(framing.tail)
    used = 0

    def next_input(length: int) -> np.ndarray:
        nonlocal used
        body = np.resize(np.roll(text, -used), min(length, most))
        used += length
        return np.array([*framing.head, *body, *framing.tail])

    shapes = [(12, 7), (3,), (1, 9, 5), (_LONG_TOKENS,)]
    return [pad([next_input(length) for length in lengths], framing.pad) for lengths in shapes]
