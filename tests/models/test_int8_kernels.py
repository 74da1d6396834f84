"""Each kernel against plain NumPy and SciPy."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special

from lateshard.indexing.models.int8 import layers, products
from lateshard.indexing.models.int8.network import can_run

pytestmark = pytest.mark.skipif(not can_run(), reason="needs AVX2")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def rows_of(panels, count):
    return panels.transpose(0, 2, 1).reshape(-1, panels.shape[1])[:count]


def product(values, matrix):
    panels = products.as_panels(values)
    out, bias = products.aligned(len(panels), len(matrix)), np.zeros(len(matrix), np.float32)
    products.multiply(products.quantise(panels), products.quantise_weights(matrix), bias, out, False)
    return rows_of(out, len(values))


def decoded(codes):
    """The rotated values that codes stand for: [rows, blocks, 2 halves, 64]."""
    panels, blocks = codes.shape[:2]
    small = codes[:, :, :32].copy().view(np.int8).reshape(panels, blocks, 16, 2, 16, 4).astype(np.float64)
    small[:, :, :, 0] -= products.LARGEST
    scaled = small * codes[:, :, 33].view(np.float32)[:, :, None, None, :, None]
    return scaled.transpose(0, 4, 1, 3, 2, 5).reshape(panels * 16, blocks, 2, 64)


def test_codes_hold_the_rotated_values():
    values = normal(16, 256)
    expected = values.reshape(16, 2, 128) @ scipy.linalg.hadamard(128)
    found = decoded(products.quantise(products.as_panels(values))).reshape(expected.shape)
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("tokens", "inputs", "outputs"), [(1, 4, 4), (64, 64, 64), (37, 312, 20), (64, 768, 48)]
)
def test_the_product_is_that_of_the_codes_and_close_to_the_true_one(tokens, inputs, outputs):
    values, matrix = normal(tokens, inputs), normal(outputs, inputs, seed=1)
    values[:, 3] *= 50
    found, expected = product(values, matrix), values @ matrix.T
    left = decoded(products.quantise(products.as_panels(values)))[:tokens]
    right = decoded(products.quantise_weights(matrix))[:outputs, :, ::-1]
    np.testing.assert_allclose(found, np.einsum("tbhk,obhk->to", left, right), rtol=1e-4, atol=1e-3)
    assert np.linalg.norm(found - expected) < 0.04 * np.linalg.norm(expected)


@pytest.mark.parametrize("size", [0, 1e-6, 1, 1e6])
def test_sums_do_not_overflow_where_a_token_lies_along_a_row_of_weights(size):
    matrix = np.concatenate([normal(64, 128), np.eye(128, dtype=np.float32), np.ones((4, 128), np.float32)])
    for values in (size * matrix, -size * matrix):
        found, expected = product(values, matrix).diagonal(), (values @ matrix.T).diagonal()
        np.testing.assert_allclose(found, expected, rtol=0.05, atol=1e-9)


def test_layer_norm_and_gelu():
    values, gain, shift = 3 * normal(20, 40) + 1, normal(40, seed=1), normal(40, seed=2)
    panels = products.as_panels(values)
    layers.normalise(panels, gain, shift, 1e-5)
    centred = values - values.mean(axis=1, keepdims=True)
    expected = centred / np.sqrt(values.var(axis=1, keepdims=True) + 1e-5) * gain + shift
    np.testing.assert_allclose(rows_of(panels, 20), expected, atol=1e-5)

    values = np.array([[*np.linspace(-12, 12, 2001), -1e20, 1e20]], np.float32)
    panels = products.as_panels(values)
    layers.activate(panels)
    np.testing.assert_allclose(rows_of(panels, 1), values * scipy.special.ndtr(values), atol=1e-5)


TEXTS = np.array([[0, 1, 1], [1, 6, 14], [14, 51, 51], [51, 53, 70]])


def test_attention_stays_within_each_text():
    inputs = 3 * normal(70, 3, 2, 12)
    out = products.aligned(5, 24)
    for group in (slice(0, 2), slice(2, 5)):
        layers.attend(products.as_panels(inputs.reshape(70, -1)), TEXTS, 2, group.start, out[group])
    for start, attended, end in TEXTS:
        scores = np.einsum("qhd,khd->hqk", inputs[start:end, 0], inputs[start:attended, 1])
        weights = scipy.special.softmax(scores * np.log(2), axis=2)
        expected = np.einsum("hqk,khd->qhd", weights, inputs[start:attended, 2]).reshape(-1, 24)
        np.testing.assert_allclose(rows_of(out, 70)[start:end], expected, atol=1e-3)


def test_pooling_takes_each_texts_positive_peaks():
    values, peaks = normal(70, 8), np.empty((4, 8), np.float32)
    layers.keep_peaks(products.as_panels(values), TEXTS, peaks)
    np.testing.assert_array_equal(peaks, [values[start:end].max(axis=0).clip(0) for start, end, _ in TEXTS])
