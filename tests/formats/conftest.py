import os

import pytest

from tests.formats.files import Folder


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return Folder(tmp_path)
