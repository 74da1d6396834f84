import subprocess
import sys

import ir_measures
import numpy as np
import pytest

from lateshard.indexing.evaluation.metrics import MEASURES, Ranking, measure
from lateshard.indexing.evaluation.uncertainty import differences


def test_the_measures_equal_trec_evals():
    generator = np.random.default_rng(0)
    rankings, grades = [], []
    for _ in range(300):
        size = generator.choice([5, 30, 1500])
        documents = generator.permutation(size)[: generator.integers(size + 1)]
        rankings.append(Ranking(documents, -np.arange(len(documents), dtype=float)))
        judged = generator.integers(-2, size, generator.integers(1, 40))
        grades.append({int(document): int(generator.integers(-1, 4)) for document in judged})
    qrels = {str(at): {str(id): max(grade, 0) for id, grade in own.items()} for at, own in enumerate(grades)}
    run = {
        str(at): dict(zip(map(str, documents), scores.tolist(), strict=True))
        for at, (documents, scores) in enumerate(rankings)
    }
    found = measure(rankings, grades)
    for name in MEASURES:
        expected = np.zeros(len(rankings))
        for metric in ir_measures.iter_calc([ir_measures.parse_measure(name)], qrels, run):
            expected[int(metric.query_id)] = metric.value
        assert found[name] == pytest.approx(expected) and expected.any()


def test_the_product_does_not_need_the_reference():
    script = (
        "import sys; sys.modules['ir_measures'] = sys.modules['pytrec_eval'] = None\n"
        "from lateshard.indexing.evaluation import evaluate, gate, report"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("gaps", "is_real"),
    [
        ([0.0] * 20, False),
        ([0.5], False),
        ([0.5] * 3, False),
        ([0.5] * 4 + [0.0] * 100, False),
        ([0.5, -0.45] * 20, False),
        ([0.5] * 8, True),
        ([0.3, 0.2, -0.1] * 20, True),
    ],
)
def test_a_difference_is_real_only_beyond_chance(gaps, is_real):
    [gap] = differences({"high": np.array(gaps), "low": np.zeros(len(gaps))}).values()
    assert (gap["from"], gap["real"]) == ("high", is_real)
