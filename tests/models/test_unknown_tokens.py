import pytest

import lateshard
from tests import indexes

CHINESE = [{"id": "zh", "text": "梅雨季节通常从六月开始，持续到七月中旬。"}]


@pytest.mark.parametrize("kinds", [("model",), ("splade_model",), ("model", "splade_model")])
def test_text_that_a_model_cannot_read_is_warned_of(tmp_path, model, splade_model, kinds):
    folders = {"model": model, "splade_model": splade_model}
    named = {"model": None} | {kind: folders[kind] for kind in kinds}
    index = lateshard.create(tmp_path / "upserted", **named)
    assert not index.upsert(indexes.corpus(3)).warnings
    for report in (index.upsert(CHINESE), indexes.built(tmp_path, CHINESE, **named).report):
        [warning] = report.warnings
        assert "tokens are unknown" in warning and all(folders[kind] in warning for kind in kinds)
        assert ("`splade_model`" in warning) == ("splade_model" in kinds)
