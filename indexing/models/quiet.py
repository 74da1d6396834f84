"""Keeping the model libraries' reports and progress bars off the terminal."""

import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from lateshard.indexing.core.forking import setting_up

_LOGGERS = ("huggingface_hub", "transformers", "sentence_transformers", "torch.onnx")
_LOCK = threading.RLock()


@contextmanager
def quiet() -> Iterator[None]:
    """One thread at a time: these switches are global, and so is state that loading and tracing change."""
    from huggingface_hub import utils as hub

    with setting_up(), _LOCK, warnings.catch_warnings(), ExitStack() as restore:
        warnings.simplefilter("ignore")
        for logger in map(logging.getLogger, _LOGGERS):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        if not hub.are_progress_bars_disabled():
            hub.disable_progress_bars()
            restore.callback(hub.enable_progress_bars)
        bars = sys.modules.get("transformers.utils.logging")
        if bars is not None and bars.is_progress_bar_enabled():
            bars.disable_progress_bar()
            restore.callback(bars.enable_progress_bar)
        yield
