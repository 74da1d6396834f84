"""Where lateshard keeps files of its own on this machine."""

import os
from pathlib import Path

import platformdirs


def cache_root() -> Path:
    """The folder for everything that can be fetched or computed again. It may not exist yet."""
    folder = os.environ.get("LATESHARD_CACHE") or platformdirs.user_cache_dir("lateshard")
    return Path(folder).expanduser().absolute()
